# ruff: noqa: RUF001
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from earedge.errors import EarEdgeError
from earedge.gallery.names import normalize_name
from earedge.gallery.records import Details, Person
from earedge.recognition.coverage import Coverage
from earedge.web.people.directory import create_entry, search_entries

NAMES = (
    "Sean O’Neill", "Søren Åberg", "Łukasz Đorđević", "Jürgen Straße", "Anna Mueller", "Jean-Luc van der Berg",
    "Işık İnan", "Nguyễn Thị", "Иван Петров", "李明", "Joanna Alison", "Ian Nash", "Þóra Ærø", "..", "さくら",
)  # fmt: skip


def make_entry(name, **details):
    return create_entry(Person(name, 1, 1, None, Details(**details), Coverage()), [])


def search_names(entries, query):
    return [person["name"] for person in search_entries(entries, query, "all", 50, None)["people"]]


@pytest.mark.parametrize(
    ("queries", "expected_names"),
    [
        (["o'neill", "ONEILL", "o neill", "o´neill", "neill, sean"], ["Sean O’Neill"]),
        (["soren", "soeren", "SØREN", "aaberg", "sören"], ["Søren Åberg"]),
        (["lukasz", "dordevic"], ["Łukasz Đorđević"]),
        (["jurgen", "juergen", "strasse", "ju\u0308rgen"], ["Jürgen Straße"]),
        (["müller", "ｍｕｅｌｌｅｒ"], ["Anna Mueller"]),
        (["jean luc", "jeanluc", "vanderberg", "van-der-berg"], ["Jean-Luc van der Berg"]),
        (["isik inan", "IŞIK"], ["Işık İnan"]),
        (["nguyen thi"], ["Nguyễn Thị"]),
        (["иван", "ivan petrov"], ["Иван Петров"]),
        (["李", "li ming"], ["李明"]),
        (["thora aero"], ["Þóra Ærø"]),
        (["サクラ", "sakura"], ["さくら"]),
        ([".."], [".."]),
        (["anna"], ["Anna Mueller", "Joanna Alison"]),
        (["%", "zz", "\\"], []),
    ],
)
def test_search_matches_each_way_of_typing_a_name(queries, expected_names):
    entries = [*map(make_entry, reversed(NAMES))]
    assert {query: search_names(entries, query) for query in queries} == dict.fromkeys(
        queries, expected_names
    )


def test_search_matches_groups_cards_and_id():
    entries = [
        make_entry("Ada", groups=("café",), cards=("12:34", "4711"), person_id="0123456789ab"),
        make_entry("B"),
    ]
    for query in ("cafe", "ada café", "004711", "12-34", "01234567"):
        assert search_names(entries, query) == ["Ada"]


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.text(min_size=1, max_size=12))
def test_search_finds_any_name_by_its_own_spelling(text):
    try:
        name = normalize_name(text)
    except EarEdgeError:
        assume(False)
    assert search_names([make_entry(name)], text) == [name]
