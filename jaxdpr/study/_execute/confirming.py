"""Before a store is trusted, some of its paths are run again, and must come out the same."""

import functools

import numpy as np

from jaxdpr.study._analysis.statistics import MOMENTS
from jaxdpr.study._execute.dispatch import Dispatcher
from jaxdpr.study._plan.layout import Piece
from jaxdpr.study._storage.files import StoreError
from jaxdpr.study._storage.manifest import ADVICE, Evidence
from jaxdpr.study._storage.sections import by_path
from jaxdpr.study._storage.store import Store

FEW_PATHS, FEW_CELLS = 64, 4  # of each program
ROUNDING = 4  # steps between neighbouring floats
HARMLESS = 1e-3  # of the spread over the paths: what other software may change by rounding
CHANCE = 5.0  # standard errors


def confirm(store: Store, dispatcher: Dispatcher, progress: bool) -> None:
    """Raise unless the study gives the store's own results, on as many paths as it takes to tell.

    A program that was edited must agree on every stored path, since the edit may act only rarely.
    """
    rerun = _Rerun(store, dispatcher)
    if any(rerun.rows.values()):
        results = by_path(rerun.layout, rerun)
        results.grow(store.stored.manifest.paths)
        dispatcher.finish(results, progress)
        rerun.judge(is_last=True)
    store.confirmed()


class _Rerun:
    """`Results` that lack some of the store's rows, and compare them with it when they arrive."""

    def __init__(self, store: Store, dispatcher: Dispatcher) -> None:
        self.store, self.layout = store, dispatcher.study.layout
        self.rows: dict[tuple[int, int], list[range]] = {}
        self.tally = {method: np.zeros(2, int) for method in range(len(store.evidence))}
        self.example: dict[int, str] = {}
        paths = dispatcher.study.paths
        for program, chunking in zip(dispatcher.study.programs, dispatcher.chunkings, strict=True):
            evidence, cells = store.evidence[program.method], program.positions
            finished = [(x[0], store.finished(program.method, x[0])) for x in cells]
            if evidence is Evidence.SAME and all(self._covers(rows, paths) for _, rows in finished):
                continue
            few = 1 if self.layout.section else max(FEW_PATHS, chunking.paths)
            found = [(position, rows) for position, rows in finished if rows]
            if evidence is Evidence.SAME and found:
                found = [found[round(i)] for i in np.linspace(0, len(found) - 1, FEW_CELLS)]
            if evidence is not Evidence.EDITED:
                found = [(position, [rows[0][:few]]) for position, rows in found]
            self.rows |= {(program.method, position): rows for position, rows in found}

    def _covers(self, finished: list[range], paths: int) -> bool:
        """Whether these rows hold all of the study's paths, so that nothing will be added."""
        whole = finished[0].stop if finished and finished[0].start == 0 else 0
        ends = self.store.stored.ends
        return paths <= (whole if ends is None or not whole else ends[whole - 1])

    def grow(self, paths: int) -> np.ndarray:
        return self.store.stored.manifest.labels

    def missing(self, method: int, positions: list[int]) -> list[range]:
        return self.rows.get((method, positions[0]), [])

    def write(self, pieces: list[Piece]) -> None:
        for method, positions, rows, values, _ in pieces:
            stored = self.store.read(method, positions[0], rows)
            agree = functools.partial(self._agree, self.store.evidence[method])
            same = {k: agree(v, stored.get(k)) for k, v in values.items()}
            same |= {k: _by_row(np.isnan(v)) for k, v in stored.items() if k not in values}
            self.tally[method] += [np.all([*same.values()], 0).sum(), len(rows)]
            for name in (name for name in same if not same[name].all()):
                where = f"{self.layout.row_dim} {rows[same[name].argmin()]}"
                self.example.setdefault(method, f"{name!r} differs in {where}")
        self.judge(is_last=False)

    def judge(self, is_last: bool) -> None:
        """An unchanged program may differ on a few paths, where rounding tipped a choice."""
        for method, (agreeing, seen) in self.tally.items():
            lenient = self.store.evidence[method] is Evidence.SAME
            if agreeing < seen and (not lenient or (is_last and 2 * agreeing <= seen)):
                name = f" of {self.layout.names[method]!r}" if self.layout.names else ""
                raise StoreError(
                    f"the store holds a different study: when its paths{name} are run again, "
                    f"{self.example[method]}. The code, something that it reads, or the software "
                    f"has changed.\n{ADVICE}"
                )

    def _agree(self, evidence: Evidence, new: np.ndarray, old: np.ndarray | None) -> np.ndarray:
        """For each row, whether the two differ by no more than rounding."""
        if old is None:
            return np.zeros(len(new), bool)
        spacing = np.finfo(self.store.manifest.attrs["precision"]).eps
        share = 0.0 if evidence is Evidence.EDITED else HARMLESS
        with np.errstate(all="ignore"):
            if self.layout.section:
                paths = old[..., MOMENTS.index("paths"), None]
                new, old = _mean_and_sd(new), _mean_and_sd(old)
                spread = old[..., 1:]
                share = CHANCE / np.sqrt(paths) if evidence is Evidence.SAME else share
            else:
                spread = np.where(np.isfinite(old), old, 0).std(0, dtype=float)
            size = spread if evidence is Evidence.EDITED else spread + abs(old)
            allowed = ROUNDING * spacing * size + share * spread
            close = abs(new - old) <= allowed * (new.dtype.kind == "f")
        return _by_row(close | (new == old) | (np.isnan(new) & np.isnan(old)))


def _mean_and_sd(moments: np.ndarray) -> np.ndarray:
    paths, mean, squares = (moments[..., MOMENTS.index(k)] for k in ("paths", "mean", "squares"))
    return np.stack([mean, np.sqrt(squares / paths)], -1)


def _by_row(holds: np.ndarray) -> np.ndarray:
    return np.asarray(holds.reshape(len(holds), -1).all(1))
