"""What a store holds, and whether a study may be added to it."""

import dataclasses
import enum
import json
import math
import uuid
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from jaxdpr._xla import cache
from jaxdpr._xla.tracing.jaxprs import digest
from jaxdpr.study._analysis.summaries import ALGORITHM
from jaxdpr.study._plan import provenance
from jaxdpr.study._plan.arguments import Study
from jaxdpr.study._plan.layout import RESERVED, row_labels, storable
from jaxdpr.study._storage.files import StoreError

FORMAT = 2
ATTRIBUTE = "jaxdpr_store"
ADVICE = "Restore what was, give a changed method a new name, or use another store."
MOST_DIFFERENCES, LONGEST_TEXT = 8, 80
FILE_BYTES = 2**19  # adding rows rewrites their file, so it should be small
FILE_ROWS = (2**10, 2**14)


class Evidence(enum.Enum):
    """How a study's traced programs compare with those that filled a store."""

    SAME, EDITED, UNKNOWN = range(3)  # other software traces the same code differently


class Stored(NamedTuple):
    """A variable, of which each file holds `height` rows of one cell."""

    dims: list[str]
    shape: list[int]
    dtype: str
    methods: list[str]  # those that record it
    height: int

    @property
    def form(self) -> str:
        return f"{self.dtype}{dict(zip(self.dims, self.shape, strict=True)) or ''}"


@dataclasses.dataclass(frozen=True)
class Manifest:
    """All that is needed to read a store's values, and to write its Zarr metadata again."""

    identity: str
    revision: int  # rises with each change, and is zero until the store has one of this format
    methods: dict[str, list[str]]  # the software, digest and identity of each; a lone one is ""
    named: bool
    axes: dict[str, list[Any]]
    record: list[int]
    section: int | None
    paths: int
    ends: list[int] | None  # of the sections, if they are not those that `paths` implies
    variables: dict[str, Stored]
    promoted: bool  # to float64, where JAX's default was float32
    attrs: dict[str, str]
    points: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The dimension and the labels of each key that moves together with others."""

    @classmethod
    def of(cls, study: Study, platform: str) -> Self:
        layout, names = study.layout, study.layout.names or [""]
        variables = {}
        for name, (dims, shape, dtype, absent) in layout.kept.items():
            if not isinstance(name, str) or set(name) & set("/\\") or name[:1] in ("", "."):
                raise StoreError(f"{name!r} cannot name a folder in a store; rename that metric")
            row_bytes = len(layout.record) * math.prod(shape) * storable(dtype).itemsize
            height = file_height(row_bytes, layout.row_count(study.paths))
            present = [each for index, each in enumerate(names) if index not in absent]
            variables[name] = Stored(list(dims), list(shape), storable(dtype).name, present, height)
        methods = {
            name: [
                cache.software(),
                digest([p.digest for p in study.programs if p.method == i]),
                uuid.uuid4().hex,
            ]
            for i, name in enumerate(names)
        }
        return cls(
            identity=uuid.uuid4().hex,
            revision=0,
            methods=methods,
            named=layout.names is not None,
            axes={axis.dim: axis.labels for axis in layout.axes},
            record=layout.record.tolist(),
            section=layout.section,
            paths=0,
            ends=None,
            variables=variables,
            promoted=study.promoted,
            attrs=provenance.attributes(study.settings, platform),
            points=layout.point_coords,
        )

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        fields = json.loads(attrs[ATTRIBUTE])
        del fields["format"]
        fields["variables"] = {k: Stored(**v) for k, v in fields["variables"].items()}
        return cls(**fields, attrs={k: v for k, v in attrs.items() if k != ATTRIBUTE})

    def to_attrs(self) -> dict[str, str]:
        fields: dict[str, Any] = {"format": FORMAT} | vars(self)
        fields["variables"] = {name: v._asdict() for name, v in self.variables.items()}
        if not self.points:
            del fields["points"]
        return fields.pop("attrs") | {ATTRIBUTE: json.dumps(fields)}

    @property
    def cell_coords(self) -> dict[str, list[Any]]:
        return ({ALGORITHM: list(self.methods)} if self.named else {}) | self.axes

    @property
    def labels(self) -> np.ndarray:
        """Those of the rows, which are paths or sections."""
        return row_labels(self.paths, self.section) if self.ends is None else np.array(self.ends)

    @property
    def coords(self) -> dict[str, np.ndarray]:
        coords = {"section" if self.section else "path": self.labels, "step": self.record}
        return {name: np.asarray(labels) for name, labels in (self.cell_coords | coords).items()}

    @property
    def point_coords(self) -> dict[str, tuple[str, np.ndarray]]:
        return {key: (dim, np.asarray(labels)) for key, (dim, labels) in self.points.items()}

    def absent(self, variable: str) -> list[str]:
        return [name for name in self.methods if name not in self.variables[variable].methods]

    def evidence(self, asked: Self, method: str) -> Evidence:
        own, stored = asked.methods[method], self.methods.get(method, asked.methods[method])
        if own[0] != stored[0]:
            return Evidence.UNKNOWN
        return Evidence.SAME if own[1] == stored[1] else Evidence.EDITED

    def joined(self, asked: Self) -> Self:
        """This manifest with the methods and variables that `asked` adds. Other changes raise."""
        if found := list(self._differences(asked))[:MOST_DIFFERENCES]:
            raise StoreError(
                "\n  ".join(["the store holds a different study:", *found]) + f"\n{ADVICE}"
            )
        variables = dict(self.variables)
        for name, new in asked.variables.items():
            old = variables.get(name, new)
            variables[name] = old._replace(methods=list(dict.fromkeys(old.methods + new.methods)))
        methods = self.methods | {
            name: [*own[:2], self.methods.get(name, own)[2]] for name, own in asked.methods.items()
        }
        attrs = self.attrs | self._later_versions(asked)
        joined = dataclasses.replace(self, methods=methods, variables=variables, attrs=attrs)
        return joined._with_settings(method=self._settings["method"] | asked._settings["method"])

    def grown(self, paths: int) -> Self:
        if paths <= self.paths:
            return self
        return dataclasses.replace(self, paths=paths, ends=None)._with_settings(paths=paths)

    def _differences(self, asked: Self) -> Iterator[str]:
        """Describe the settings that differ.

        One that only one side has is left to the rerun, so that a store outlives a new field.
        """
        old, new = self._facts(), asked._facts()
        if asked.promoted and old["precision"] != new["precision"]:
            raise StoreError(
                "the store holds this study in float32, which is too coarse for it, so it now runs "
                "in float64. Use another store; open_store() still reads this one."
            )
        for name in new:
            if name in old and old[name] != new[name]:
                yield f"{name} is {_short(new[name])}, but {_short(old[name])} in the store"
        for name in self.variables.keys() & asked.variables.keys():
            was, now = self.variables[name], asked.variables[name]
            if was[:2] != now[:2] or not np.can_cast(now.dtype, was.dtype):
                yield f"{name!r} is {now.form}, but {was.form} in the store"
        for name in RESERVED & self.variables.keys():
            yield f"the store has a variable {name!r}, which is now a name that results keep"

    def _facts(self) -> dict[str, str]:
        given = self._settings
        facts = {
            "keep": "summaries" if self.section else "paths",
            "precision": self.attrs["precision"],
            "dimensions": list(self.cell_coords),
            "metrics": sorted(given["metrics"] or ()),
            "record": self.record,
            "the size of a section": self.section,
        } | {f"the labels of {key!r}": labels for key, labels in self.axes.items()}
        parts = {name: given[name] for name in ("steps", "seed", "problem")}
        parts |= {f"grid[{key!r}]": values for key, values in given["grid"].items()}
        named = {f"method[{name!r}]": each for name, each in given["method"].items()}
        parts |= named if self.named else {"method": given["method"]}
        found = {name: repr(value) for name, value in facts.items() if value is not None}
        return dict(pair for part in parts.items() for pair in _flattened(*part)) | found

    def _later_versions(self, asked: Self) -> dict[str, str]:
        """The attribute that lists software versions, if `asked` resumes with new ones."""
        later = json.loads(self.attrs.get("later_versions", "[]"))
        versions = json.loads(asked.attrs["versions"])
        if versions in [json.loads(self.attrs["versions"]), *later]:
            return {}
        return {"later_versions": json.dumps([*later, versions])}

    @property
    def _settings(self) -> dict[str, Any]:
        return json.loads(self.attrs["settings"])

    def _with_settings(self, **changes: Any) -> Self:
        attrs = self.attrs | {"settings": json.dumps(self._settings | changes)}
        return dataclasses.replace(self, attrs=attrs)


def file_height(row_bytes: int, rows: int) -> int:
    fitting = min(FILE_BYTES // max(1, row_bytes), np.clip(rows, *FILE_ROWS))
    return 2 ** int(math.log2(max(1, fitting)))


def _flattened(name: str, setting: Any) -> Iterator[tuple[str, str]]:
    """A described setting as named texts, such as ("problem.sigma", "2.0"). Code has none."""
    if isinstance(setting, list) and any(isinstance(item, dict) for item in setting):
        for index, item in enumerate(setting):
            yield from _flattened(f"{name}[{index}]", item)
    elif not isinstance(setting, dict):
        yield name, repr(setting)
    elif "function" not in setting:
        for key, value in setting.items():
            if key == "type" and isinstance(value, str):
                yield name, value.rpartition(".")[2]
            else:
                yield from _flattened(f"{name}.{key}", value)


def _short(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else f"{text[:40]}… (checksum {digest(text)[:8]})"
