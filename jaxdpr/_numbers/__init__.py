"""Checking numbers, converting them to arrays, and limiting their rounding error."""

from jaxdpr._numbers.arrays import float_array, real_array, working_dtype
from jaxdpr._numbers.compensated import Compensated
from jaxdpr._numbers.precision import in_own_precision
