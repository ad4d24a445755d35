"""Print the report of `bench` or `eval`, and write its files."""

import json
import textwrap
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from earedge.cli import console
from earedge.evaluation.pages.document import Section, Table, render_html, render_markdown
from earedge.system.files import write_atomically

PIPE_WIDTH = 250
COLUMN_GAP = "  "


def show_report(
    title: str, sections: Sequence[Section], document: Any, output_stem: Path | None, *, as_json: bool
) -> None:
    """Print `sections`, or `document` as JSON. If `output_stem` is set, write its .json, .md and .html files."""
    if output_stem:
        contents = {
            ".json": json.dumps(document, indent=2) + "\n",
            ".md": render_markdown(title, sections),
            ".html": render_html(title, sections),
        }
        for suffix, content in contents.items():
            write_atomically(output_stem.with_suffix(suffix), content.encode())
    if as_json:
        console.print_json(document)
    else:
        console.out.print(render_text(sections, console.out.width if console.out.is_terminal else PIPE_WIDTH))
    if output_stem:
        console.err.print(f"Wrote {output_stem}.html, .md and .json")


def render_text(sections: Sequence[Section], width: int) -> str:
    """Return the sections that have a table, wrapped to `width` columns at spaces only."""
    lines = []
    for section in sections:
        if section.table:
            heading = console.escape_unprintable(f"{section.heading}. {section.text}")
            lines += [*_wrap_words(heading, width), "", *_format_table(section.table, width), ""]
    return "\n".join(lines)


def _format_table(table: Table, width: int) -> list[str]:
    """Return aligned columns, or one record per row if the longest words do not fit side by side.

    rich's table is not used because it narrows a column below its longest word.
    """
    rows = [[console.escape_unprintable(str(cell)) for cell in row] for row in (table.columns, *table.rows)]
    columns = list(zip(*rows, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    min_widths = [max(map(cell_len, " ".join(column).split()), default=0) for column in columns]
    available = width - len(COLUMN_GAP) * (len(columns) - 1)
    if sum(min_widths) > available:
        return _format_records(rows[0], rows[1:], width)
    for _ in range(sum(widths) - available):
        widths[max(range(len(widths)), key=lambda index: widths[index] - min_widths[index])] -= 1
    lines = []
    for row in [rows[0], ["─" * column_width for column_width in widths], *rows[1:]]:
        cells = [_wrap_words(cell, column_width) for cell, column_width in zip(row, widths, strict=True)]
        for parts in zip_longest(*cells, fillvalue=""):
            padded = (part + " " * (size - cell_len(part)) for part, size in zip(parts, widths, strict=True))
            lines.append(COLUMN_GAP.join(padded).rstrip())
    return lines


def _format_records(headers: Sequence[str], rows: Sequence[Sequence[str]], width: int) -> list[str]:
    lines = []
    for label, *cells in rows:
        lines += _wrap_words(label, width)
        for header, cell in zip(headers[1:], cells, strict=True):
            lines += [f"  {line}" for line in _wrap_words(f"{header}: {cell}", width - 2)]
    return lines


def _wrap_words(text: str, width: int) -> list[str]:
    return textwrap.wrap(text, max(width, 1), break_long_words=False, break_on_hyphens=False)
