"""The random keys of a path. They depend on the seed and the path's number, and on nothing else."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, UInt32

# Counter-based, with 64-bit keys: a million paths stay distinct, and batching changes no draw.
GENERATOR = "philox4x32"
NOISE_BLOCK = 64  # steps drawn at once; fixed, so that noise does not depend on a study's length


class PathKeys(NamedTuple):
    """Independent streams, so that what a method draws never disturbs the problem's noise."""

    world: PRNGKeyArray
    noise: PRNGKeyArray
    init: PRNGKeyArray
    ask: PRNGKeyArray
    tell: PRNGKeyArray


def seed_words(seed: int) -> UInt32[np.ndarray, "2"]:
    """Two 32-bit words of key data from a seed of any size, the same with or without x64."""
    return np.random.SeedSequence(seed).generate_state(2)


def path_keys(seed: UInt32[Array, "2"], path: UInt32[Array, ""]) -> PathKeys:
    key = jax.random.fold_in(jax.random.wrap_key_data(seed, impl=GENERATOR), path)
    return PathKeys(*jax.random.split(key, len(PathKeys._fields)))
