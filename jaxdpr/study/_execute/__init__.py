"""Stage 2: the paths are cut into chunks, which run on threads, devices or a cluster."""
