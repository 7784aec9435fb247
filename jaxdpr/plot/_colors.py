"""A colour for each method's name, which it keeps in every plot for as long as Python runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.colors import to_rgb

Colors = Mapping[str, Any] | None

_places: dict[str, int] = {}  # in matplotlib's cycle of colours


def colors_of(names: Sequence[str], given: Colors) -> dict[str, Any]:
    """A new name takes the least used colour. Names that are drawn together differ if they can."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"colors must be a dict from methods' names to colours, got {given!r}")
    cycle = mpl.rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
    here: dict[str, int] = {}
    for name in sorted(names, key=lambda name: name not in _places):
        taken, ever = (Counter(x % len(cycle) for x in own.values()) for own in (here, _places))
        usual = _places.get(name, -1) % len(cycle) if name in _places else None
        order = [(taken[place], place != usual, ever[place], place) for place in range(len(cycle))]
        here[name] = min(order)[-1]
        _places.setdefault(name, here[name])
    return {name: cycle[place] for name, place in here.items()} | dict(given or {})


def shade(color: Any, position: float) -> tuple[float, ...]:
    """The colour, from pale at position 0 to dark at 1."""
    toward, share = (1.0, 0.6 - 1.2 * position) if position < 0.5 else (0.0, position - 0.5)
    return tuple((np.array(to_rgb(color)) * (1 - share) + toward * share).tolist())
