"""Drawing ears and their names on an image."""

import subprocess
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont, features

from earedge.arrays import Image
from earedge.detection.frame_buffer import ImageLike, wrap_image
from earedge.results import Ear

Color = tuple[int, int, int]
IDENTIFIED_BGR, UNKNOWN_BGR, OTHER_BGR = (60, 125, 20), (40, 50, 200), (95, 95, 95)
LANDMARK_BGR, TEXT_BGR = (60, 230, 255), (255, 255, 255)


def annotate_image(
    image_bgr: ImageLike, ears: Iterable[Ear], *, landmarks: bool = False, scale: float = 1.0
) -> Image:
    """Return a copy, resized by `scale`, with each ear's box and its name or rejection reason."""
    buffer = wrap_image(image_bgr)
    canvas = buffer.resize(buffer.apply_scale(scale).shape[1::-1]).copy()
    text_px = max(14, max(canvas.shape) // 50)
    for ear in ears:
        color = IDENTIFIED_BGR if ear.name else UNKNOWN_BGR if ear.reason == "stranger" else OTHER_BGR
        x0, y0, x1, y1 = (round(edge * scale) for edge in ear.box)
        cv2.rectangle(canvas, (x0, y0), (x1, y1), color, max(2, text_px // 10))
        if landmarks:
            for point in (ear.landmarks * scale).round().astype(int).tolist():
                cv2.circle(canvas, point, max(1, (y1 - y0) // 80), LANDMARK_BGR, cv2.FILLED, cv2.LINE_AA)
        label = _render_label(ear.name or (ear.reason or "ear").replace("_", " "), text_px, color)
        _paste_label(canvas, label, x0, y0 - len(label) if y0 >= len(label) else y1)
    return canvas


def _paste_label(canvas: Image, label: Image, x: int, y: int) -> None:
    """Copy `label` onto `canvas` at (`x`, `y`), shifted to lie inside it."""
    label = label[: canvas.shape[0], : canvas.shape[1]]
    height, width = label.shape[:2]
    x, y = max(0, min(x, canvas.shape[1] - width)), max(0, min(y, canvas.shape[0] - height))
    canvas[y : y + height, x : x + width] = label


@lru_cache(maxsize=64)
def _render_label(text: str, text_px: int, color: Color) -> Image:
    margin = text_px // 4
    if not text.isascii() and (font_file := _find_font(text)):
        font = ImageFont.truetype(font_file[0], text_px, font_file[1])
        left, top, right, bottom = map(int, font.getbbox(text))
        label = Pillow.new("RGB", (right - left + 2 * margin, bottom - top + 2 * margin), color)
        ImageDraw.Draw(label).text((margin - left, margin - top), text, TEXT_BGR, font)
        return np.asarray(label)
    if not text.isascii():
        from anyascii import anyascii

        text = anyascii(text)  # a transliteration, in place of missing glyphs
    style = (cv2.FONT_HERSHEY_SIMPLEX, text_px / 30)
    thickness = max(1, text_px // 12)
    (width, height), descent = cv2.getTextSize(text, *style, thickness)
    sprite = np.full((height + descent + 2 * margin, width + 2 * margin, 3), color, np.uint8)
    cv2.putText(sprite, text, (margin, margin + height), *style, TEXT_BGR, thickness, cv2.LINE_AA)
    return sprite


@lru_cache(maxsize=256)
def _find_font(text: str) -> tuple[str, int] | None:
    """Return the file and the face index of an installed font that has every character of `text`."""
    needs_shaping = any(
        unicodedata.bidirectional(character) in ("R", "AL") or unicodedata.category(character).startswith("M")
        for character in text
    )
    if needs_shaping and not features.check("raqm"):
        return None
    pattern = ":outline=true:color=false:charset=" + " ".join(
        f"{ord(character):x}" for character in set(text)
    )
    try:
        command = ["fc-list", "--format=%{file}\t%{index}\n", pattern]
        lines = subprocess.run(command, capture_output=True, text=True, timeout=5).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return None
    if not lines:
        return None
    best_match = min(lines, key=lambda line: ("Sans" not in line, "Bold" in line, len(line), line))
    file, face = best_match.rsplit("\t", 1)
    return file, int(face)
