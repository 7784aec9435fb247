"""Policies, which choose the place to measure next."""
