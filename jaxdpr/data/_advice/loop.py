"""Calling a simulator, here or through an executor, exactly once for each measurement."""

import functools
import inspect
import math
import numbers
import queue
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxdpr._numbers import checks
from jaxdpr.data._advice.question import Question
from jaxdpr.data._reading.entries import as_name
from jaxdpr.data._wording import plain

Place = tuple[str, float]
Row = dict[str, Any]

FIRST_LEVELS = 3  # measured twice each, before any other level is measured twice


class Simulator:
    """A user's function of a group and a level, whose results become rows of the table."""

    def __init__(self, function: Any, names: Mapping[str, str], levels: Any, executor: Any) -> None:
        if not callable(function):
            raise TypeError(f"simulator must be a function of (group, level), got {function!r}")
        if hasattr(executor, "get_executor"):  # Dask would run equal calls only once
            executor = executor.get_executor(pure=False)
        if executor is not None and not hasattr(executor, "submit"):
            raise TypeError(f"executor must be a concurrent.futures.Executor, got {executor!r}")
        self.function, self.names, self.executor = function, names, executor
        self.takes_group = "group" in names or _takes_two(function)
        self.keys = (
            {as_name(k).casefold(): k for k in levels} if isinstance(levels, Mapping) else {}
        )

    def measure(self, places: Sequence[Place], keep: Callable[[Row], None]) -> None:
        """Keep each result as it comes. A failure is raised once the other calls have ended."""
        if self.executor is None:
            for place in places:
                keep(self._row(place, functools.partial(self.function, *self._arguments(place))))
            return
        ended: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running, failures = {}, []
        try:
            for place in places:
                running[future := self.executor.submit(self.function, *self._arguments(place))] = (
                    place
                )
                future.add_done_callback(ended.put)
            while running:
                future = ended.get()
                try:
                    row = self._row(running.pop(future), future.result)
                except Exception as error:
                    failures.append(error)
                else:
                    keep(row)
        except KeyboardInterrupt:
            for future, place in running.items():
                if not future.cancel() and future.done() and not future.exception():
                    keep(self._row(place, future.result))
            raise
        if failures:
            raise failures[0]

    def _arguments(self, place: Place) -> tuple[Any, ...]:
        group, level = place
        return (self.keys.get(group.casefold(), group), level)[0 if self.takes_group else 1 :]

    def _row(self, place: Place, result: Callable[[], Any]) -> Row:
        call = f"simulator({', '.join(map(repr, self._arguments(place)))})"
        try:
            y: Any = result()
        except Exception as error:
            error.add_note(f"It was raised by {call}.")
            raise
        y, trials = _successes(y, call) if "trials" in self.names else (y, 1)
        y = y.item() if getattr(y, "shape", None) == () else y
        if not isinstance(y, numbers.Real) or not math.isfinite(y):
            raise ValueError(f"{call} must return one finite number, and gave {y!r}")
        row = {
            "group": place[0],
            "x": place[1],
            "y": plain(float(y)),
            "weight": 1,
            "trials": plain(trials),
        }
        return {role: row[role] for role in self.names}


def _successes(result: Any, call: str) -> tuple[float, float]:
    pair = checks.real(result)
    if np.shape(pair) != (2,) or pair is result or (pair % 1).any() or not 0 <= pair[0] <= pair[1]:
        raise ValueError(f"{call} must return (successes, trials), and gave {result!r}")
    return pair[0], pair[1]


def _takes_two(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return True
    except ValueError:  # it has no signature
        pass
    return False


def opening(question: Question, count: int) -> list[Place]:
    """Measurements that show the range of the curves and their noise, when nothing else does yet.

    In each group they go to its ends and its middle, and then to ever closer levels.
    """
    places, picks = question.places, []
    turn = np.full(places.level.shape, np.inf)
    for group, allowed in enumerate(places.allowed):
        order = list(_far_apart(np.flatnonzero(allowed)))
        turn[group, order] = np.arange(len(order)) / (FIRST_LEVELS - 0.5)
    turn += places.rows
    np.add.at(turn.ravel(), question.started, 1)
    for _ in range(count):
        group, level = divmod(int(turn.argmin()), len(turn[0]))
        turn[group, level] += 1
        picks.append((question.groups[group], plain(places.level[group, level])))
    return picks


def _far_apart(levels: np.ndarray) -> Iterator[int]:
    distance = np.full(len(levels), np.inf)
    for _ in levels:
        yield (chosen := levels[distance.argmax()])
        distance = np.minimum(distance, abs(levels - chosen))
