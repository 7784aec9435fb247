"""Confidence intervals that hold when the levels were chosen adaptively."""
