"""A cell's structure, which fixes its program, and its numbers, which are the program's inputs."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jaxdpr.study._simulate import Cell


class Structure(NamedTuple):
    """A cell without its numbers. It is hashable, so compilations can be cached by it."""

    treedef: Any
    static: tuple[Any, ...]
    shapes: tuple[jax.ShapeDtypeStruct | None, ...]

    def build(self, *parts: Any) -> Cell:
        """Rebuild the cell from lists of leaves, in which None marks a leaf held by another."""
        leaves = zip(self.static, *parts, strict=True)
        return self.treedef.unflatten(next(x for x in leaf if x is not None) for leaf in leaves)

    @property
    def hollow(self) -> Cell:
        """The cell with zeros for its numbers."""
        return self.build([0] * len(self.static))


def split(cell: Cell) -> tuple[Structure, list[np.ndarray | None]]:
    """Split a cell into its structure and its numbers, which are its floats and arrays.

    Integers belong to the structure, because they fix shapes and periods.
    """
    leaves, treedef = jax.tree.flatten(cell)
    leaves = [x.item() if isinstance(x, np.integer | np.bool_) else x for x in leaves]
    numbers = [_as_number(x) if eqx.is_array(x) or isinstance(x, float) else None for x in leaves]
    static = tuple(x if number is None else None for x, number in zip(leaves, numbers, strict=True))
    shapes = tuple(None if x is None else jax.ShapeDtypeStruct(x.shape, x.dtype) for x in numbers)
    return Structure(treedef, static, shapes), numbers


@np.errstate(over="ignore")  # such a study runs in float64
def _as_number(leaf: Any) -> np.ndarray:
    array = np.asarray(leaf)
    number = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    if array.dtype.kind in "iu" and (lost := array[array != number]).size:
        raise ValueError(
            f"a field holds the integer {lost[0]:,}, which {number.dtype} cannot: give it as a "
            "float, or turn on jax_enable_x64"
        )
    return number


def count_bytes(tree: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
