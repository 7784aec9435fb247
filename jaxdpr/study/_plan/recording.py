"""What a study records, and when."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr._numbers.counts import Counts, with_fixed_counts
from jaxdpr._protocol import Snapshot
from jaxdpr.study._simulate import Metrics

Metric = Callable[[Snapshot], Any] | str
MetricSpecs = Mapping[str, Metric | tuple[str | tuple[str, ...], Metric]]


def parse_record(record: Any, steps: int) -> np.ndarray:
    """The sorted steps to keep, always with the last: by default 1, 2, 3, 5, 7, 10, 20, …"""
    if record is None:
        wanted = np.outer(10 ** np.arange(10, dtype=np.int64), [1, 2, 3, 5, 7]).ravel()
        wanted = wanted[wanted < steps]
    else:
        wanted = np.ravel(record)
        if wanted.dtype.kind not in "iuf" or not np.array_equal(wanted, np.round(wanted)):
            raise TypeError(f"record must list whole numbers of steps, got {record!r}")
        if (outside := wanted[(wanted < 1) | (wanted > steps)]).size:
            raise ValueError(f"record must lie between 1 and steps={steps}, got {outside[0]}")
    return np.union1d(wanted, [steps]).astype(np.int32)


@dataclasses.dataclass(frozen=True)
class Attribute:
    """A metric that reads a dotted name from the snapshot, or None where a method lacks it."""

    name: str

    def __call__(self, snapshot: Snapshot) -> Any:
        value: Any = snapshot
        for part in self.name.split("."):
            value = getattr(value, part, None)
        return value


@dataclasses.dataclass(frozen=True, repr=False)
class OfGivenMethod:
    """A metric that sees the method as the user gave it, where the program traces its counts."""

    metric: Callable[[Snapshot], Any]
    counts: Counts

    def __call__(self, snapshot: Snapshot) -> Any:
        return self.metric(
            snapshot._replace(method=with_fixed_counts(snapshot.method, self.counts))
        )

    def __repr__(self) -> str:
        return repr(self.metric)


def parse_metrics(specs: MetricSpecs | None) -> tuple[Metrics, dict[str, tuple[str, ...]]]:
    """The user's metrics as functions, and the names that they give to their axes."""
    if not isinstance(specs, Mapping | None):
        raise TypeError(f"metrics must be a dict from names to metrics, got {specs!r}")
    metrics, dims = [], {}
    for name, spec in (specs or {}).items():
        checks.instance("a key of metrics", name, str)
        if isinstance(spec, tuple):
            axes, spec = spec
            dims[name] = (axes,) if isinstance(axes, str) else tuple(axes)
        if not isinstance(spec, str) and not callable(spec):
            raise TypeError(f"metrics[{name!r}] must be a function or a dotted name, got {spec!r}")
        metrics.append((name, Attribute(spec) if isinstance(spec, str) else spec))
    return tuple(metrics), dims
