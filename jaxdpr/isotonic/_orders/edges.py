"""A partial order as its edges: checking a user's, and listing those of a grid."""

import functools
import graphlib
import math
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxdpr._numbers import checks

Edges = Int[np.ndarray, "2 edge"]
"""The lower end of each edge, and its upper end."""

LARGEST_GRID = 4 * 10**6  # points, along two axes
MOST_EDGES = 500_000
LARGEST_WORK = 3 * 10**7  # edges × the points of the longest chain


def grid_edges(sizes: tuple[int, ...]) -> Edges:
    """The points are numbered in the order of `ravel`, and every axis rises."""
    points, shown = math.prod(sizes), " × ".join(f"{size:,}" for size in sizes)
    if len(sizes) > 2:
        edges = sum(points - points // size for size in sizes)
        _check_size(f"a grid of {shown}", edges, sum(sizes) - len(sizes) + 1)
    elif points > LARGEST_GRID:
        raise ValueError(f"a grid of {shown} is past the limit of {LARGEST_GRID:,} points")
    index = np.arange(points, dtype=np.int32).reshape(sizes)
    lines = (np.moveaxis(index, axis, 0) for axis in range(len(sizes)))
    return np.concatenate([[x[:-1].ravel(), x[1:].ravel()] for x in lines], axis=1)


def checked_edges(order: Any, points: int) -> Edges:
    """The distinct pairs (i, j) of `order`, which must hold no cycle."""
    if checks.is_traced(order):
        raise TypeError("order must not be traced: close over it, or make it a static argument")
    is_array = hasattr(order, "__array__")
    pairs = np.asarray(order if is_array or not np.iterable(order) else list(order))
    if pairs.size and (pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu"):
        raise ValueError(
            f"order must list pairs (i, j) of integers, got {pairs.dtype} of shape {pairs.shape}"
        )
    _check_size("order", pairs.size // 2, 1)
    for stray in pairs[(pairs < 0) | (pairs >= points)][:1]:
        raise ValueError(f"order names point {stray}, and the points run from 0 to {points - 1}")
    return _acyclic(pairs.astype(np.int32).tobytes())


@functools.lru_cache(maxsize=16)
def _acyclic(packed: bytes) -> Edges:
    pairs = np.unique(np.frombuffer(packed, np.int32).reshape(-1, 2), axis=0)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    _check_size("order", len(pairs), len(layers(pairs.T)))
    return pairs.T


def layers(edges: Edges) -> list[tuple[int, ...]]:
    """The points that have edges, by the length of the longest chain below them."""
    sorter: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
    for lower, upper in edges.T.tolist():
        sorter.add(upper, lower)
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = [str(point) for point in error.args[1]]
        shown = cycle if len(cycle) <= 20 else [*cycle[:10], "…", *cycle[-10:]]
        raise ValueError(f"order has a cycle: {' → '.join(shown)}") from None
    found = []
    while sorter.is_active():
        found.append(sorter.get_ready())
        sorter.done(*found[-1])
    return found


def _check_size(name: str, edges: int, depth: int) -> None:
    if edges > MOST_EDGES:
        raise ValueError(f"{name} has {edges:,} edges; the limit is {MOST_EDGES:,}")
    if edges * depth > LARGEST_WORK:
        raise ValueError(
            f"{name} has {edges:,} edges, and a chain of {depth:,} points; the limit for their "
            f"product is {LARGEST_WORK:,}. One axis, or a grid of two, may be far larger"
        )
