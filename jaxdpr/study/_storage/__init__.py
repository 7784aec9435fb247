"""Stage 3: the results are kept in memory or in a Zarr store."""
