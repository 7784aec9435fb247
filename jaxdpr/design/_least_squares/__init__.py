"""Least squares that takes in one row at a time."""
