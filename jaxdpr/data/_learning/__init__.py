"""From a table to a curve method, and back: tallies, places, beliefs and doubts."""
