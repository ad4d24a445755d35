import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from earedge.detection.affine import build_affine, build_rotation_matrix
from earedge.detection.frame_buffer import CLOCKWISE, MIRROR, FrameBuffer, Yuv, wrap_image

SCENE = cv2.resize(
    np.random.default_rng(0).integers(40, 215, (5, 7, 3), np.uint8), (168, 120), interpolation=cv2.INTER_CUBIC
)
_YUV = cv2.cvtColor(SCENE, cv2.COLOR_BGR2YUV_I420)
PLANAR = FrameBuffer(
    (_YUV[:120], *_YUV[120:].reshape(2, 60, 84)), SCENE.shape, Yuv(0.299, 0.114, is_full_range=False)
)


@given(
    st.sampled_from([PLANAR, wrap_image(SCENE)]),
    st.sampled_from([*CLOCKWISE]),
    st.booleans(),
    st.integers(0, 20),
    st.floats(0, 6),
)
def test_frame_buffer_matches_eager_conversion_in_any_orientation(
    frame_buffer, degrees, mirror, margin, angle
):
    frame_buffer, upright = (
        frame_buffer.apply_orientation(CLOCKWISE[degrees]),
        np.rot90(SCENE, -degrees // 90),
    )
    if mirror:
        frame_buffer, upright = frame_buffer.apply_orientation(MIRROR), upright[:, ::-1]
    lazy, eager = (
        frame_buffer.crop_window(2 * margin, 10, 100, 500),
        wrap_image(upright[10:, 2 * margin : 100].copy()),
    )
    matrix = build_affine(build_rotation_matrix(angle) * 0.8, np.array([30, 40]), 12.0)
    assert lazy.shape == eager.shape
    for operation in (
        FrameBuffer.to_bgr,
        lambda frame: frame.resize_gray((20, 30)),
        lambda frame: frame.warp(matrix, (24, 24)),
        lambda frame: frame.warp_gray(matrix, (24, 24)),
    ):
        assert cv2.absdiff(operation(lazy), operation(eager)).mean() < 3
