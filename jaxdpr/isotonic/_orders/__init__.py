"""Isotonic regression on grids and on any partial order.

Arrays have the points along their first axis, and independent problems along their second.
"""
