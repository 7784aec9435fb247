"""Stepsizes for smoothing and value iteration: BAKF, its rivals, their problems and theory."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
