"""Finding the level at which a noisy response meets a target."""
