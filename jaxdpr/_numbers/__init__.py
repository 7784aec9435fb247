"""Checking numbers, converting them to arrays, and limiting their rounding error."""
