"""The published methods, which keep a posterior over a few candidates: DP, DP-R and DP-R&R."""
