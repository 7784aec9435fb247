"""Tables in, advice out: the commands `fit`, `suggest`, `smooth` and `target`, in Python."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
