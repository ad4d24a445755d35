"""`earedge run`"""

from dataclasses import make_dataclass
from typing import Annotated, Any

from typer import Argument, Context, Typer
from typer.core import TyperCommand
from typer.main import get_command

from earedge.cli import console
from earedge.cli.options import ConfigOption, build_option
from earedge.cli.shutdown import INTERRUPTED_STATUS, ShutdownHandler
from earedge.config.schema import OPTION_FIELDS, RunOptions
from earedge.errors import UsageError
from earedge.system.progress import ignore_progress

FLAG_NAMES = [name for name, option in OPTION_FIELDS.items() if option.metadata["help"]]


class RunCommand(TyperCommand):
    """Adds a parameter for each run option that has a flag, and passes their values as `context.obj`."""

    def __init__(self, *, params: list[Any], **settings: Any) -> None:
        # typer builds parameters only from a callable, here the constructor of a dataclass of the flags.
        parser = Typer(add_completion=False)
        parser.command()(make_dataclass("RunFlags", map(_declare_flag, FLAG_NAMES)))
        self._flag_parser: Any = get_command(parser)
        super().__init__(params=[*self._flag_parser.params, *params], **settings)

    def invoke(self, context: Any) -> Any:
        context.obj = self._flag_parser.callback(**{name: context.params.pop(name) for name in FLAG_NAMES})
        return super().invoke(context)


def _declare_flag(name: str) -> tuple[str, Any, Any]:
    """Return the name, annotation and default of one option, as typer expects them."""
    option, default = OPTION_FIELDS[name], getattr(RunOptions, name, None)  # None for a list
    info = (
        Argument(help=option.metadata["help"], show_default=False)
        if name == "sources"
        else build_option(name)
    )
    value_type: Any = option.type
    return name, Annotated[value_type | None if default is None else value_type, info], default


def run(context: Context, config: ConfigOption = None) -> None:
    """Detect and identify ears in images, videos or live cameras.

    Example: earedge run --camera --preview
    """

    def select_values(source_name: str) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(context.obj).items()
            if (source := context.get_parameter_source(name)) and source.name == source_name
        }

    with ShutdownHandler() as shutdown:
        from earedge.config.validation import resolve_options
        from earedge.service.camera_context import validate_access_rules

        try:
            options = resolve_options(
                select_values("COMMANDLINE"), select_values("ENVIRONMENT"), context.default_map or {}
            )
            validate_access_rules(options)
        except UsageError as error:
            context.fail(str(error))
        run_application(options, shutdown)


def run_application(options: RunOptions, shutdown: ShutdownHandler) -> None:
    from earedge.cli.run_output import ResultPrinter
    from earedge.service.application import build_application

    printer = ResultPrinter(options, shutdown)
    with build_application(
        options,
        printer,
        should_stop=shutdown.should_stop,
        progress=console.show_progress if console.err.is_terminal else ignore_progress,
        sink_workers=printer.sink_workers,
    ) as application:
        printer.start_clock()
        shutdown.enable_graceful_stop(0 if options.camera else INTERRUPTED_STATUS)  # Ctrl-C ends a camera run
        application.run()
    if not (application.dispatcher.has_delivered_all or options.camera or shutdown.should_stop()):
        shutdown.has_failed = True
