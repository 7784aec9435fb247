"""The built-in stepsize rules."""
