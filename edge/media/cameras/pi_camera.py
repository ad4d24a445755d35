"""The program that writes a Pi camera's frames as YUV4MPEG. Arguments: INDEX WIDTH HEIGHT FPS DESCRIPTOR."""

import os
import sys
from typing import Any

EXIT_NO_LIBRARY, EXIT_ABSENT, EXIT_BUSY = 3, 4, 5
CONTINUOUS_FOCUS = 2
FRAME_TIMEOUT_S = 10


def select_sensor_mode(modes: list[dict[str, Any]], size_wh: tuple[int, int], fps: float) -> dict[str, Any]:
    """Return the mode with the widest field of view that reaches `fps`.

    By default libcamera takes the mode nearest in size, which is often a crop of the sensor's center.
    """

    def rank_mode(mode: dict[str, Any]) -> tuple[float, int, bool, int]:
        (width, height), (_, _, crop_width, crop_height) = mode["size"], mode["crop_limits"]
        is_large_enough = width >= size_wh[0] and height >= size_wh[1]
        return min(1, mode["fps"] / fps + 0.02), crop_width * crop_height, is_large_enough, -width * height

    return max(modes, key=rank_mode)


def stream_frames(camera_index: int, size_wh: tuple[int, int], fps: float, descriptor: int) -> None:
    try:
        from picamera2 import Picamera2  # type: ignore[import-not-found, import-untyped, unused-ignore]
    except ImportError:
        sys.exit(EXIT_NO_LIBRARY)
    # It lists webcams too, which lack the controls below.
    module_indices = [
        index for index, info in enumerate(Picamera2.global_camera_info()) if "usb" not in info["Id"].lower()
    ]
    if camera_index >= len(module_indices):
        sys.exit(EXIT_ABSENT)
    try:
        camera = Picamera2(module_indices[camera_index])
    except RuntimeError:
        sys.exit(EXIT_BUSY)
    with camera, os.fdopen(descriptor, "wb") as output:
        mode = select_sensor_mode(camera.sensor_modes, size_wh, fps)
        controls = {"FrameRate": min(fps, mode["fps"])}
        if "AfMode" in camera.camera_controls:  # Module 3 starts in manual focus, at 1 m
            controls["AfMode"] = CONTINUOUS_FOCUS
        sensor = {"output_size": mode["size"], "bit_depth": mode["bit_depth"]}
        main_stream = {"size": size_wh, "format": "YUV420"}
        camera.configure(
            camera.create_video_configuration(main=main_stream, sensor=sensor, controls=controls)
        )
        camera.start()
        width, height = camera.camera_configuration()["main"]["size"]
        output.write(f"YUV4MPEG2 W{width} H{height} F{round(fps)}:1 Ip A1:1 C420\n".encode())
        while True:
            # Each row is padded to the stride.
            rows = camera.capture_array(wait=False).get_result(timeout=FRAME_TIMEOUT_S)
            chroma = rows[height:].reshape(height, -1)[:, : width // 2]
            output.write(b"FRAME\n" + rows[:height, :width].tobytes() + chroma.tobytes())
            output.flush()


if __name__ == "__main__":
    camera_index, width, height, fps, descriptor = sys.argv[1:]
    stream_frames(int(camera_index), (int(width), int(height)), float(fps), int(descriptor))
