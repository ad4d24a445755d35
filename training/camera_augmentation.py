"""Photometric augmentation that simulates lower-quality cameras and other lighting."""

import cv2
import numpy as np

from earedge.arrays import Image

LEVELS = np.linspace(0, 1, 256, dtype=np.float32)[:, None]


def jitter_color(image_bgr: Image, rng: np.random.Generator) -> Image:
    """Randomize exposure, contrast, color cast and saturation, or simulate a monochrome infrared camera."""
    if rng.random() < 0.22:
        image_bgr, cast = simulate_infrared(image_bgr, rng), np.ones(3)
    else:
        saturation = rng.uniform(0.5, 1.4)
        image_bgr = cv2.transform(image_bgr, saturation * np.eye(3) + (1 - saturation) / 3)
        cast = np.exp(rng.normal(0, 0.08, 3))
    gain = rng.uniform(0.2, 0.6) if rng.random() < 0.15 else rng.uniform(0.7, 1.3)
    haze = rng.uniform(0, 0.25) if rng.random() < 0.2 else 0
    curve = (LEVELS ** np.exp(rng.normal(0, 0.3)) * (1 - haze) + haze) * gain * cast
    return cv2.LUT(image_bgr, (curve.clip(0, 1) * 255).astype(np.uint8).reshape(256, 1, 3))


def simulate_infrared(image_bgr: Image, rng: np.random.Generator) -> Image:
    """Return a monochrome image that weighs red most, with the bright, flat skin of an infrared illuminator."""
    mix = rng.dirichlet([1, 3, 4]) + rng.uniform(0, 0.5) * np.array([-1, 0, 1])
    gray_bgr = cv2.transform(image_bgr, np.tile(mix, (3, 1)))
    saturation = rng.uniform(0.1, 2.5)  # how far the highlights are compressed
    curve = np.tanh(saturation * LEVELS) / np.tanh(saturation)
    return cv2.LUT(gray_bgr, (255 * curve).astype(np.uint8))


def degrade_image(image_bgr: Image, rng: np.random.Generator, max_blur_px: float) -> Image:
    """Apply defocus or motion blur, sensor noise and JPEG compression, each with some probability."""
    draw = rng.random()
    if draw < 0.15:
        image_bgr = cv2.GaussianBlur(image_bgr, (0, 0), rng.uniform(0.4, max_blur_px))
    elif draw < 0.27:
        image_bgr = cv2.blur(image_bgr, (int(rng.uniform(1, max_blur_px + 2)) * 2 + 1, 1))
    if rng.random() < 0.25:
        noise = rng.integers(-16, 17, image_bgr.shape, np.int8)
        image_bgr = cv2.addWeighted(image_bgr, 1, noise, rng.uniform(0.1, 0.9), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.15:
        _, jpeg = cv2.imencode(".jpg", image_bgr, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(25, 80))])
        image_bgr = np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR))
    return image_bgr


def reduce_contrast(image: Image, rng: np.random.Generator, max_blur_px: float) -> Image:
    """Blur and lower the contrast, as in a backlit image from a phone's front camera."""
    contrast = rng.uniform(0.4, 1)
    blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.3, max(0.3, max_blur_px)))
    return cv2.convertScaleAbs(blurred, alpha=contrast, beta=255 * (1 - contrast) * rng.uniform(0.4, 1))


def sample_log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(max(low, high)))))
