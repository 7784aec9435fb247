"""Tuning hyperparameters by gradients through a simulation."""

from jaxdpr.tuning._tune import tune as tune
