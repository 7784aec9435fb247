"""Isotonic regression and its derivative."""

from jaxdpr.isotonic._regression import isotonic_regression as isotonic_regression
