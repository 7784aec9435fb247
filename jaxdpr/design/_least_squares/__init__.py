"""Least squares that takes in one observation at a time."""
