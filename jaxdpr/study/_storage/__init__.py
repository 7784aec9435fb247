"""Stage 3: the results land in memory or in a Zarr store."""
