"""The kind of device that a program is being traced for.

A CPU and a GPU want different forms of the same sum, choice or loop. Every form is right on every
device, so a wrong guess here costs only time.
"""

import contextlib
from typing import Any

import jax

from jaxdpr._xla.machine.devices import local_devices

_platform = jax.make_user_context()  # a part of the key of each of JAX's caches


def tracing_for(platform: str) -> contextlib.AbstractContextManager[Any]:
    """A context in which programs take the forms for this platform, not for the default device."""
    # Naming the default too would trace everything a second time.
    is_default = (platform == "cpu") == (local_devices()[0].platform == "cpu")
    return _platform(None if is_default else platform == "cpu")


def is_for_cpu() -> bool:
    return local_devices()[0].platform == "cpu" if _platform.value is None else _platform.value
