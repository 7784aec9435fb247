"""Policies, which choose the level to measure next."""
