"""Learning from noisy, sequential measurements, on JAX."""

import lazy_loader

from jaxdpr._xla.machine.process import watch_for_forks as _watch_for_forks

__version__ = "0.2.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_watch_for_forks()
