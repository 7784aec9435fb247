"""Learning monotone curves from noisy measurements of their levels, and deciding with them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
