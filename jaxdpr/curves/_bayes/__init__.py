"""The library's own method, `recommended`, and the models of a curve that it averages."""
