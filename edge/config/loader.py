"""Reading the config file, and converting options to their declared types with msgspec."""

import sys
from collections.abc import Mapping
from dataclasses import fields
from difflib import get_close_matches
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from earedge.config.schema import OPTION_FIELDS, AccessRuleOptions, CameraOptions, RunOptions, format_flag
from earedge.errors import EarEdgeError, UsageError
from earedge.media.addresses import is_file

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_CONFIG_BYTES = 1_000_000


def read_config(path: Path) -> dict[str, Any]:
    """Return the options set in a TOML file. `camera = SOURCE` becomes `camera = true` and `sources`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise EarEdgeError(f"{path}: over the limit of 1 MB for a config file")
        values = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise EarEdgeError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise EarEdgeError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise EarEdgeError(f"{path}: not valid TOML: {error}") from None
    if not isinstance(values.get("camera", False), bool):
        if "sources" in values:
            raise EarEdgeError(f"{path}: when `sources` is set, `camera` must be true or false")
        values |= {"sources": values["camera"], "camera": True}
    return convert_options(values, str(path), path.parent)


def convert_options(
    values: Mapping[str, Any], origin: str, base_directory: Path = Path(), schema: type = RunOptions
) -> dict[str, Any]:
    """Return `values` in their declared types. Errors start with `origin`, and paths at `base_directory`."""

    def decode_path(_: type, text: Any) -> Path:
        if not isinstance(text, str | PathLike) or not text:
            raise TypeError("Expected a path in quotes")
        return base_directory / Path(text).expanduser()

    options = {}
    for name, value in _normalize_keys(values, schema, origin).items():
        option_type, value = OPTION_FIELDS[name].type, _expand_shorthand(name, value, origin, base_directory)
        if (choices := _list_choices(option_type)) and (value := str(value)) not in choices:
            raise EarEdgeError(f"{origin}: `{name}` must be one of {', '.join(choices)}")
        try:
            options[name] = msgspec.convert(value, option_type, strict=False, dec_hook=decode_path)
        except (msgspec.ValidationError, RuntimeError) as error:
            raise EarEdgeError(f"{origin}: `{name}`: {error}") from None
    return options


def validate_ranges(options: RunOptions) -> None:
    """Raise UsageError if a number is outside its declared range, infinite or NaN."""
    for name, option in OPTION_FIELDS.items():
        if (low := option.metadata.get("min")) is not None:
            high = option.metadata.get("max")
            bounded = Annotated[float, msgspec.Meta(ge=low, le=high or sys.float_info.max)]
            try:
                msgspec.convert(getattr(options, name), bounded | None)
            except msgspec.ValidationError:
                limits = f"from {low} to {high}" if high else f"from {low}"
                raise UsageError(f"{format_flag(name)} needs a number {limits}.") from None


def _list_choices(option_type: Any) -> list[str]:
    """Return the values of a Literal, which may be optional. Other types have none."""
    members = option_type, *get_args(option_type)
    return [choice for member in members if get_origin(member) is Literal for choice in get_args(member)]


def _expand_shorthand(name: str, value: Any, origin: str, base_directory: Path) -> Any:
    """Return `value` in the structure of its declared type."""
    if name == "cameras":
        if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
            raise EarEdgeError(f"{origin}: give each camera a table, as in [cameras.front]")
        convert_table = partial(convert_options, schema=CameraOptions)
        return {camera: convert_table(table, f"{origin}, camera {camera}") for camera, table in value.items()}
    if name == "allow" and isinstance(value, dict | list | tuple):
        if not all(isinstance(rule, dict) for rule in _wrap_in_list(value)):
            raise EarEdgeError(f'{origin}: each rule of `allow` is a table, as in {{groups = ["staff"]}}')
        return [_normalize_keys(rule, AccessRuleOptions, origin) for rule in _wrap_in_list(value)]
    if name == "zone" and isinstance(value, list | tuple):
        return ",".join(str(number) for point in value for number in _wrap_in_list(point))
    if name == "sources":
        return [_resolve_source(source, base_directory) for source in _wrap_in_list(value)]
    return _wrap_in_list(value) if get_origin(OPTION_FIELDS[name].type) is list else value


def _wrap_in_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _resolve_source(source: Any, base_directory: Path) -> Any:
    text = str(source) if type(source) is int or isinstance(source, PathLike) else source
    is_path = isinstance(text, str) and text and is_file(base_directory / text)
    return str(base_directory / text) if is_path else text


def _normalize_keys(table: Mapping[str, Any], schema: type, origin: str) -> dict[str, Any]:
    """Return `table` with underscores for hyphens. An unknown key raises: it could disable an access rule."""
    values, known_keys = {k.replace("-", "_"): v for k, v in table.items()}, [f.name for f in fields(schema)]
    if len(values) < len(table):
        raise EarEdgeError(f"{origin}: a key is set twice, with hyphens and with underscores")
    for key, value in values.items():
        if schema is RunOptions and isinstance(value, dict) and key not in ("cameras", "allow"):
            raise EarEdgeError(f"{origin}: [{key}] is a table; write every key at the top level")
        if key not in known_keys:
            matches = get_close_matches(key.lower(), known_keys, n=1, cutoff=0.5)
            hint = f"did you mean `{matches[0]}`?" if matches else "see `earedge run --help`"
            hint = "put it above the first table" if key in OPTION_FIELDS else hint
            raise EarEdgeError(f"{origin}: unknown key `{key}`; {hint}")
    return values
