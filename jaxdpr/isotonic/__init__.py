"""Isotonic and concave regression, and their derivatives."""

from jaxdpr.isotonic._regression import isotonic_regression as isotonic_regression
from jaxdpr.isotonic._shapes import concave_regression as concave_regression
