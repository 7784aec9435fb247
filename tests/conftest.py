import gc
import os
import subprocess
import sys
from pathlib import Path

import jax
import platformdirs
import pytest
from hypothesis import settings

from jaxdpr._xla.compiler import PLAIN
from jaxdpr._xla.machine.target import tracing_for

ROOT = Path(__file__).parent.parent

# Most of a test's time is compiling. The workers, and the processes that tests start, share what
# they compile, and so does the next run. JAX keys each program by its code, options and versions.
COMPILED = platformdirs.user_cache_path("jaxdpr-tests")
for option, value in {
    "jax_compilation_cache_dir": os.environ.get("JAX_COMPILATION_CACHE_DIR", str(COMPILED)),
    # Some tests compare bits, as only a CPU allows. Those in `gpu` choose their own device.
    "jax_default_device": os.environ.get("JAX_DEFAULT_DEVICE", "cpu"),
    "jax_persistent_cache_min_compile_time_secs": 0.0,
}.items():
    jax.config.update(option, value)
    os.environ[option.upper()] = str(value)

if not PLAIN:  # XLA aborts on a flag that it does not know
    # Every core has a worker, so compiling a program in parts only adds work. The code is the same.
    os.environ["XLA_FLAGS"] = (
        f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_parallel_codegen_split_count=1"
    )

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the workers share any GPU

gc.set_threshold(50_000, 20, 100)  # JAX's caches hold millions of objects, which are slow to scan

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Long tests go first, so that the workers finish together."""
    items.sort(key=lambda item: item.path.stem not in ("test_notebooks", "test_claims"))


@pytest.fixture
def float64():
    with jax.enable_x64():
        yield


@pytest.fixture(params=["cpu", "gpu"])
def each_form(request):
    """Runs a test with the forms of sums, choices and loops that each kind of device gets."""
    with tracing_for(request.param):
        yield


@pytest.fixture
def never_promoted(monkeypatch):
    """Studies stay in float32, however coarse it is for them."""
    monkeypatch.setattr("jaxdpr.study._plan.precision._is_resolved", lambda *_: True)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles a program."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def python():
    """Starts Python in the repository's root, and ends it with the test."""
    started = []

    def start(*arguments):
        command = [sys.executable, *map(str, arguments)]
        started.append(subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture(autouse=True, scope="module")
def room_for_programs():
    """Linux allows a process 65,530 mappings of memory, and each compiled kernel takes some."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 45_000:
        jax.clear_caches()
        gc.collect()
