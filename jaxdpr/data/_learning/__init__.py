"""The statistics behind `fit` and `suggest`: noise, prior, posterior and decision."""
