import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.media import drawing
from tests.edge.ears import make_ear
from tests.programs import skip_missing_dependency

BLANK = np.zeros((160, 320, 3), np.uint8)
NAME_PAIRS = [("Zoë", "Zoñ"), ("李明", "王芳"), ("Иван", "Олег"), ("علي", "عمر"), ("राम", "जान")]


def draw_name(name):
    return drawing.annotate_image(BLANK, [make_ear(name=name)])


@pytest.fixture(autouse=True)
def clear_label_caches():
    drawing._render_label.cache_clear()
    drawing._find_font.cache_clear()


@pytest.mark.parametrize(("name", "other_name"), NAME_PAIRS)
def test_annotate_image_distinguishes_non_ascii_names(name, other_name):
    assert not np.array_equal(draw_name(name), draw_name(other_name))


def test_annotate_image_uses_the_original_script_when_a_font_has_it():
    if not drawing._find_font("Иван"):
        skip_missing_dependency("fontconfig and fonts-dejavu-core")
    assert not np.array_equal(draw_name("Иван"), draw_name("Ivan"))


def test_annotate_image_transliterates_without_fonts(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert np.array_equal(draw_name("Иван"), draw_name("Ivan"))


@given(st.text(max_size=80), st.tuples(*[st.floats(-500, 900)] * 4), st.sampled_from([1, 0.3]))
def test_annotate_image_draws_on_a_copy_for_any_name_and_box(name, box, scale):
    image = drawing.annotate_image(BLANK, [make_ear(name=name, box=box)], landmarks=True, scale=scale)
    assert image.shape == (160 * scale, 320 * scale, 3)
    assert image.any()
    assert not BLANK.any()
