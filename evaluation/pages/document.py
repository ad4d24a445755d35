"""A report as sections of text, tables and charts, rendered as HTML or Markdown."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined

from earedge.evaluation.pages.charts import BarChart, LineChart

PHONE_WIDTH_CHARS = 38  # 358 px of content at 15 px per em
MAX_PHONE_COLUMN_COUNT = 5
MAX_WORD_CHARS = 24
# After a path separator or an underscore, or after a hyphen that is not between two digits.
_COMPOUND_BOUNDARY = re.compile(r"(?<=[/\\_])|(?<=\D-)|(?<=-)(?=\D)")


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def fits_phone(self) -> bool:
        """Whether the columns fit side by side at 390 px without breaking a word."""
        widths = [
            max((len(part) for cell in cells for word in split_words(cell) for part in word), default=0)
            for cells in zip(self.columns, *self.rows, strict=True)
        ]
        return len(widths) <= MAX_PHONE_COLUMN_COUNT and sum(widths) + len(widths) <= PHONE_WIDTH_CHARS


@dataclass(frozen=True)
class Section:
    heading: str
    text: str = ""
    table: Table | None = None
    charts: Sequence[BarChart | LineChart] = ()


def split_words(value: object) -> list[list[str]]:
    """Return each word of `value` as its unbreakable parts. Only a long compound, such as a path, has several."""
    return [
        [part for part in _COMPOUND_BOUNDARY.split(word) if part] if len(word) > MAX_WORD_CHARS else [word]
        for word in str(value).split()
    ]


def render_html(title: str, sections: Sequence[Section]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters["split_words"] = split_words
    return environment.get_template("page.html").render(title=title, sections=sections)


def render_markdown(title: str, sections: Sequence[Section]) -> str:
    """Return the text and tables of `sections`. Charts are omitted."""
    blocks = [f"# {_escape_markdown(title)}"]
    for section in sections:
        blocks += [f"## {_escape_markdown(section.heading)}", _escape_markdown(section.text)]
        blocks += [render_markdown_table(section.table)] if section.table else []
    return "\n\n".join(filter(None, blocks)) + "\n"


def render_markdown_table(table: Table) -> str:
    rows = [table.columns, ["---"] * len(table.columns), *table.rows]
    return "\n".join(f"| {' | '.join(map(_escape_markdown, row))} |" for row in rows)


def _escape_markdown(value: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&])", r"\\\1", " ".join(str(value).split()))
