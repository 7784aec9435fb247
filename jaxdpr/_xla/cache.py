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
    def lower() -> tuple[jax.stages.Lowered, Any]:
        def call(numbers: list[Any]) -> list[Any]:
            leaves = [form if x is None else x for x, form in zip(numbers, forms, strict=True)]
            found = function(*jax.tree.unflatten(tree, leaves))
            results.append(
                jax.tree.map(lambda _: 0, found)
            )  # pickle cannot save its structure alone
            return jax.tree.leaves(found)

        results: list[Any] = []
        inputs = [x if isinstance(x, jax.ShapeDtypeStruct) else None for x in forms]
        return (jax.jit if optimised else jit_unoptimised)(call).lower(inputs), results[0]

    return compiled(
        (function.__module__, function.__qualname__, tree, forms, optimised), device, lower
    )


def compiled(name: Any, device: Any, lower: Callable[[], tuple[Any, Any]]) -> tuple[Any, Any]:
    """A compiled program and some plain data that go with it, from an earlier process if possible.

    Args:
        name: Its `repr` must settle the program, given the software and JAX's settings.
        device: Where the program runs.
        lower: Gives the lowered program and those data.
    """
    from jax.experimental import serialize_executable

    def anew() -> tuple[Any, Any]:
        lowered, data = lower()
        return lowered.compile(), data

    # A program that came from JAX's own cache is saved without its machine code.
    if jax.config.jax_compilation_cache_dir or (folder := _folder()) is None:  # type: ignore[attr-defined]
        return anew()
    context = software(), _processor(), device.device_kind, device.id, _settings(), name
    file = folder / (hashlib.sha256(repr(context).encode()).hexdigest()[:40] + SUFFIX)
    with contextlib.suppress(Exception):
        saved = file.read_bytes()
        if saved[:CHECKSUM_BYTES] == _checksum(file, content := saved[CHECKSUM_BYTES:]):
            load: Any = serialize_executable.deserialize_and_load
            parts, data = pickle.loads(content)
            program = load(*parts, device.client, execution_devices=[device])
            with contextlib.suppress(OSError):
                file.touch()
            return program, data
    program, data = anew()
    with contextlib.suppress(Exception):
        _save(file, pickle.dumps((serialize_executable.serialize(program), data)))
    return program, data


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
