"""Compiled programs, kept in the user's cache folder so that a new process need not trace them.

JAX's own cache is a global setting, and still traces. A file here that is damaged, was written by
other software or for another processor, or cannot be written, costs only the time to compile.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import platform
import stat
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jaxlib
import numpy as np

from jaxdpr._xla.compiler import PLAIN, jit_unoptimised
from jaxdpr._xla.machine.devices import local_devices, on_the_cpu
from jaxdpr._xla.tracing.fresh import fresh_jit, is_built_in, remembered

LARGEST_BYTES = 2**29
SUFFIX = ".program"
CHECKSUM_BYTES = 32


@functools.cache
def software() -> str:
    """A checksum of what turns code into a traced program: our source, and the libraries."""
    versions = [package.__version__ for package in (jax, jaxlib, eqx, np)]
    source = (file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    head = repr((versions, platform.python_version(), PLAIN)).encode()
    return hashlib.sha256(b"".join([head, *source])).hexdigest()[:24]


def kept_jit(function: Callable[..., Any], *arguments: Any, optimised: bool = True) -> Any:
    """Call one of jaxdpr's functions as a compiled program, whose inputs are the floats and arrays.

    It runs on the CPU. The program is kept on the disk, unless the arguments hold users' code.
    """
    with on_the_cpu():
        if is_built_in(arguments):
            return _call_kept(function, arguments, optimised)
        return fresh_jit(function)(*arguments)


def _call_kept(function: Callable[..., Any], arguments: Any, optimised: bool) -> Any:
    leaves, tree = jax.tree.flatten(arguments)
    numbers = [np.asarray(x) if eqx.is_array(x) or isinstance(x, float) else None for x in leaves]
    forms = tuple(
        x if y is None else jax.ShapeDtypeStruct(y.shape, y.dtype)
        for x, y in zip(leaves, numbers, strict=True)
    )
    program, results = _kept(
        function, tree, forms, optimised, local_devices()[0], jax.enable_x64.value
    )
    return jax.tree.unflatten(jax.tree.structure(results), program(numbers))


@remembered
def _kept(function: Any, tree: Any, forms: Any, optimised: bool, device: Any, x64: bool) -> Any:
    def call(numbers: list[Any]) -> list[Any]:
        leaves = [form if x is None else x for x, form in zip(numbers, forms, strict=True)]
        found = function(*jax.tree.unflatten(tree, leaves))
        results.append(jax.tree.map(lambda _: 0, found))  # pickle cannot save its structure alone
        return jax.tree.leaves(found)

    entry = Entry((function.__module__, function.__qualname__, tree, forms, optimised), device)
    if found := entry.load_program():
        return found
    results: list[Any] = []
    inputs = [x if isinstance(x, jax.ShapeDtypeStruct) else None for x in forms]
    program = (jax.jit if optimised else jit_unoptimised)(call).lower(inputs).compile()
    entry.save_program(program, results[0])
    return program, results[0]


class Entry:
    """One file of the cache. Any thread may use it, with the settings of the one that made it.

    Args:
        name: Its `repr` must settle the content, given the software and JAX's settings.
        device: Where the program runs, if the file holds one.
    """

    # A program that came from JAX's own cache is saved without its machine code, and JAX may hold
    # one in memory after that cache is turned off.
    has_met_jaxs_cache = False

    def __init__(self, name: Any, device: Any = None) -> None:
        self.device, self.file = device, None
        Entry.has_met_jaxs_cache |= bool(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
        if not Entry.has_met_jaxs_cache and (folder := _folder()):
            where = device and (_processor(), device.client.platform_version, device.device_kind)
            context = software(), where, device and device.id, _settings(), name
            self.file = folder / (hashlib.sha256(repr(context).encode()).hexdigest()[:40] + SUFFIX)

    def load(self) -> Any:
        """What was saved, or None."""
        with contextlib.suppress(Exception):
            saved = self.file.read_bytes() if self.file else b""
            if self.file and saved[:CHECKSUM_BYTES] == _checksum(self.file, saved[CHECKSUM_BYTES:]):
                with contextlib.suppress(OSError):
                    self.file.touch()
                return pickle.loads(saved[CHECKSUM_BYTES:])
        return None

    def save(self, value: Any) -> None:
        if self.file:
            with contextlib.suppress(Exception):
                _save(self.file, pickle.dumps(value))

    def load_program(self) -> tuple[jax.stages.Compiled, Any] | None:
        """The compiled program, and the plain data that were saved with it."""
        from jax.experimental import serialize_executable

        with contextlib.suppress(Exception):
            load: Any = serialize_executable.deserialize_and_load
            parts, data = self.load()
            return load(*parts, self.device.client, execution_devices=[self.device]), data
        return None

    def save_program(self, program: jax.stages.Compiled, data: Any = None) -> None:
        from jax.experimental import serialize_executable

        if self.file:
            with contextlib.suppress(Exception):
                self.save((serialize_executable.serialize(program), data))


def _folder() -> Path | None:
    """The folder, unless caching is off or others could put a program of theirs into it."""
    import platformdirs

    if (setting := os.environ.get("JAXDPR_CACHE", "")) == "0":
        return None
    folder = Path(setting).expanduser() if setting else platformdirs.user_cache_path("jaxdpr")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.stat()
    except OSError:
        return None
    is_shared = os.name == "posix" and (found.st_uid != os.getuid() or found.st_mode & stat.S_IWOTH)
    return None if is_shared else folder


def _checksum(file: Path, content: bytes) -> bytes:
    return hashlib.sha256(file.name.encode() + content).digest()


def _save(file: Path, content: bytes) -> None:
    """Write the file in one step, and drop those used longest ago if the folder is too large."""
    partial = file.with_name(uuid.uuid4().hex + SUFFIX)
    partial.write_bytes(_checksum(file, content) + content)
    partial.replace(file)
    kept, files = 0, [(x.stat(), x) for x in file.parent.glob(f"*{SUFFIX}")]
    for found, other in sorted(files, key=lambda each: -each[0].st_mtime_ns):
        if (kept := kept + found.st_size) > LARGEST_BYTES:
            other.unlink(missing_ok=True)


def _settings() -> Any:
    """Those of JAX and XLA that can change a program. Those of JAX's own cache cannot."""
    own = {k: v for k, v in jax.config.values.items() if "cache" not in k and "log_" not in k}
    return sorted(own.items()), jax.enable_x64.value, os.environ.get("XLA_FLAGS", "")


@functools.cache
def _processor() -> Any:
    """Its instruction sets, since a home folder may be shared by the nodes of a cluster."""
    with contextlib.suppress(OSError), open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
    return platform.node(), platform.processor()
