"""Adaptive design: reach a target response at a low cost, and know how sure you can be."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
