"""Command-line options that several commands share."""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Context, Option

from earedge.config.schema import OPTION_FIELDS, BackendName, PrecisionName, format_envvar, format_flag


def build_option(name: str) -> Any:
    """Return the typer option for the field `name` of RunOptions."""
    option = OPTION_FIELDS[name]
    flags = [format_flag(name)] if option.default is False else []  # an explicit flag has no --no-… form
    return Option(
        *flags,
        help=option.metadata["help"],
        metavar=option.metadata["metavar"],
        min=option.metadata.get("min"),
        max=option.metadata.get("max"),
        envvar=format_envvar(name) if option.metadata.keys() & {"env", "secret"} else None,
        show_default=option.metadata.get("shown", True),
    )


def build_date_option(help_text: str) -> Any:
    return Option(metavar="YYYY-MM-DD", help=help_text)


def parse_date(text: str | None) -> date | None:
    try:
        return None if text is None else datetime.strptime(text.strip(), "%Y-%m-%d").date()
    except ValueError:
        raise BadParameter(f"write a date as YYYY-MM-DD, such as 2027-01-31, not {text}") from None


def _load_config(context: Context, path: Path | None) -> Path | None:
    """Make the file's values the defaults, so that the command line and the environment override them."""
    if path is not None:
        from earedge.config.loader import read_config

        context.default_map = read_config(path)
    return path


BundleOption = Annotated[Path | None, build_option("bundle")]
GalleryOption = Annotated[Path | None, build_option("gallery")]
BackendOption = Annotated[BackendName, build_option("backend")]
PrecisionOption = Annotated[PrecisionName, build_option("precision")]
ThreadsOption = Annotated[int | None, build_option("threads")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
ConfigOption = Annotated[
    Path | None,
    Option(metavar="FILE", is_eager=True, callback=_load_config, help="A TOML file with `run`'s options."),
]
GroupOption = Annotated[list[str] | None, Option(help="A group, for the doors' rules. Repeatable.")]
UntilOption = Annotated[str | None, build_date_option("Their last day of entry, or `never`.")]
ConsentOption = Annotated[str | None, Option(metavar="TEXT", help="A note of their consent.")]


def parse_person_details(groups: list[str] | None, until: str | None, consent: str | None) -> dict[str, Any]:
    """Return the details that were specified. An empty group or consent note clears the stored value."""
    details: dict[str, Any] = (
        {} if groups is None else {"groups": [group for group in groups if group.strip()]}
    )
    if until is not None:
        details["until"] = None if until.lower() == "never" else parse_date(until)
    return details if consent is None else details | {"consent": consent}
