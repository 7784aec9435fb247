"""From columns to a belief about each group's curve, and a decision."""
