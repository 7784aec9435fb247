"""Read a user's file or DataFrame as columns of numbers and names. Start at `tables`."""
