"""The `jaxdpr` command. Each subcommand's module loads only when it runs, so `--help` is quick."""

import argparse
import atexit
import contextvars
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from jaxdpr.cli._options import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # escape letters that it cannot show
    options = build_parser().parse_args(arguments)
    if arguments is None:  # run as a program
        os.environ["JAX_PLATFORMS"] = "cpu"  # starting a GPU would take seconds, and its memory
        gc.set_threshold(100_000)  # collect seldom, since loading JAX makes few cycles
        atexit.register(gc.freeze)
    try:
        contextvars.copy_context().run(_run, options)
        sys.stdout.flush()
    except BrokenPipeError:  # the output was piped to a program, such as `head`, that has quit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, MemoryError, OSError) as error:
        print(f"jaxdpr {options.command}: {_cause(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _run(options: argparse.Namespace) -> None:
    from jaxdpr.data._wording import in_a_command

    in_a_command.set(True)
    import_module(f"jaxdpr.cli._{options.command}").main(options)


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error) or "there is not enough memory"
