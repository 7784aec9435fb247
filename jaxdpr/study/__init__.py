"""The engine of Monte Carlo studies, which runs any problem with any method."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
