"""The `earedge` command. Command modules import heavy libraries lazily, so that `--help` starts quickly."""

import atexit
import gc
import io
import os
import signal
import sys
from pkgutil import resolve_name
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from earedge.cli import console
from earedge.cli.shutdown import list_termination_signals
from earedge.errors import EarEdgeError, UsageError

# Each command's function or Typer in `earedge.cli`, in the order of `--help`.
COMMANDS = {
    "demo": "demo:demo",
    "enroll": "enroll:enroll",
    "run": "run:run",
    "compare": "compare:compare",
    "serve": "serve:serve",
    "attendance": "attendance:attendance",
    "export": "export:export",
    "doctor": "doctor:doctor",
    "bench": "bench:run_bench_command",
    "people": "people:app",
    "bundle": "bundle:app",
    "eval": "evaluate:app",
    "train": "train:app",
}


class _LazyGroup(TyperGroup):
    """Imports and builds only the command that is invoked."""

    def list_commands(self, ctx: Any) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:  # typer suggests one for a typo
            if name not in self.commands:
                self.add_command(_build_command(name))
        return self.commands.get(cmd_name)


def _build_command(name: str) -> Any:
    target, parent = resolve_name(f"earedge.cli.{COMMANDS[name]}"), typer.Typer(rich_markup_mode=None)
    if isinstance(target, typer.Typer):
        parent.add_typer(target, name=name)
    else:
        parent.command(name, cls=resolve_name("earedge.cli.run:RunCommand") if name == "run" else None)(
            target
        )
    return typer.main.get_group(parent).commands[name]


app = typer.Typer(
    cls=_LazyGroup,
    help="Ear recognition for edge devices, for people who agreed to enrol.",
    epilog="Example: earedge demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_requested: bool) -> None:
    """Print the release, and the bundle that a command without options would use."""
    if not is_requested:
        return
    from importlib.metadata import version

    from earedge.bundle.installation import resolve_bundle_path
    from earedge.bundle.reader import Bundle

    console.out.print(f"earedge {version('earedge')}")
    explicit_path, installed_path = os.environ.get("EAREDGE_BUNDLE"), resolve_bundle_path(None)
    manifest = Bundle.open(explicit_path or installed_path).manifest
    source = explicit_path or (f"installed in {installed_path}" if installed_path else "built-in")
    architecture = manifest.networks["detector"].architecture
    console.out.print(f"bundle {manifest.id}: {source}, format {manifest.format_version}, {architecture}")
    if explicit_path and installed_path:
        console.err.print("warning: EAREDGE_BUNDLE overrides the installed bundle")
    raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version",
            is_eager=True,
            callback=_print_version,
            help="Show the release and the bundle in use.",
        ),
    ] = False,
) -> None:
    pass


def _skip_final_collections() -> None:
    """They would traverse every imported module. With torch they must run, or triton's bindings report leaks."""
    if "torch" not in sys.modules:
        gc.freeze()


def main() -> None:
    # The matrices are small, and BLAS threads would busy-wait on the cores that the networks need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(_skip_final_collections)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may not encode a name or the help
    console.configure_logging()
    for signal_number in list_termination_signals():  # so that partial copies of a gallery are removed
        signal.signal(signal_number, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except EarEdgeError as error:
        console.print_error(error)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        console.print_error(f"{error.filename}: {error.strerror}" if error.filename else error)
        sys.exit(1)
    except Exception as error:
        if not _is_out_of_memory(error):
            raise
        console.print_error("out of memory. Close other programs, or use smaller images or a smaller gallery")
        sys.exit(1)


def _is_out_of_memory(error: Exception) -> bool:
    """OpenCV, the runtimes, threads and the loader each report it with a different message."""
    message_fragments = (
        "Insufficient memory",
        "bad_alloc",
        "allocate",
        "can't start new thread",
        "failed to map segment",
    )
    return isinstance(error, MemoryError) or any(fragment in str(error) for fragment in message_fragments)
