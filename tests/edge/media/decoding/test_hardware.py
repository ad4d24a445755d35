"""Whatever the hardware decoder does, the frames must equal those of the software decoder."""

import logging
import zlib
from dataclasses import replace
from pkgutil import resolve_name

import av
import numpy as np
import pytest

from earedge.devices.profiles import PROFILES
from earedge.media.decoding import hardware
from earedge.media.video import read_video

X264 = "-c:v libx264 -preset veryfast"


class FakeV4l2Codec:
    """FFmpeg's software decoder, with the limits that the source of its v4l2m2m decoder shows."""

    def __init__(self, extradata, edit_frame):
        self._codec, self._edit_frame = av.CodecContext.create("h264", "r"), edit_frame
        if extradata and extradata[0] == 1:  # only MP4's kind reaches the driver
            self._codec.extradata = extradata
        self.frame_count = 0

    def decode(self, packet):
        frames = []
        for frame in self._codec.decode(packet):
            padded = av.VideoFrame(
                frame.width, -frame.height // 16 * -16, "yuv420p"
            )  # with no color metadata
            for source, target in zip(frame.planes, padded.planes, strict=True):
                source_rows, target_rows = (
                    np.frombuffer(plane, np.uint8).reshape(plane.height, -1) for plane in (source, target)
                )
                target_rows[: source.height, : source.width] = source_rows[:, : source.width]
            padded.pts, self.frame_count = frame.pts, self.frame_count + 1
            frames.append(self._edit_frame(self.frame_count, padded))
        return [frame for frame in frames if frame]


@pytest.fixture
def select_decoder(monkeypatch, caplog):
    def select(name):
        monkeypatch.setenv("EAREDGE_BOARD", "arm")
        monkeypatch.setitem(PROFILES, "arm", replace(PROFILES["arm"], h264_decoder=name))

    caplog.set_level(logging.INFO, "earedge")
    monkeypatch.setattr(hardware, "_verified_formats", {})
    return select


@pytest.fixture
def install_fake_driver(monkeypatch, select_decoder):
    """Return a function that installs the fake, and returns the list of the codecs that get opened."""
    codecs, open_real_codec = [], hardware.open_codec

    def install(edit_frame=lambda number, frame: frame):
        def open_codec(name, size_wh, extradata):
            if name == "h264":
                return open_real_codec(name, size_wh, extradata)
            codecs.append(FakeV4l2Codec(extradata, edit_frame))
            return codecs[-1]

        select_decoder("fake")
        monkeypatch.setattr(hardware, "open_codec", open_codec)
        monkeypatch.setattr(
            hardware, "call_in_subprocess", lambda name, *args, **_: resolve_name(name)(*args)
        )
        return codecs

    return install


def summarize_frames(path):
    return [
        (frame.time, frame.is_corrupt, zlib.crc32(frame.image_bgr.tobytes())) for frame in read_video(path)
    ]


@pytest.mark.parametrize(("name", "is_used"), [("h264", True), ("h264_v4l2m2m", False)])
def test_hardware_decoder_is_verified_in_a_subprocess(encode_video, select_decoder, caplog, name, is_used):
    path = encode_video(".mp4", X264)
    expected = summarize_frames(path)
    select_decoder(name)
    assert summarize_frames(path) == expected
    assert ("Decoding on the CPU" not in caplog.text) == is_used
    assert list(hardware._verified_formats.values()) == [is_used]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        (".mp4", X264),
        (".ts", f"{X264} -bf 0"),
        (".ts", f"{X264} -g 1"),
        (".mp4", f"{X264} -pix_fmt yuvj420p"),
        (".mp4", f"{X264} -colorspace bt709 -vf setsar=2"),
        (".nut", f"{X264} -bf 0 -flags +global_header"),  # parameter sets only in extradata, as in an SDP
    ],
)
def test_hardware_decoder_gives_the_same_frames(encode_video, install_fake_driver, caplog, suffix, options):
    path = encode_video(suffix, options)
    expected, codecs = summarize_frames(path), install_fake_driver()
    assert summarize_frames(path) == expected
    assert codecs[-1].frame_count == 90
    assert "Decoding on the CPU" not in caplog.text


def shift_rows(frame):
    return av.VideoFrame.from_ndarray(np.roll(frame.to_ndarray(), 8, axis=0), "yuv420p")


def replace_pts(frame, pts):
    frame.pts = pts
    return frame


def raise_driver_error(frame):
    raise av.InvalidDataError(1, "driver error")


@pytest.mark.parametrize(
    ("first_failure", "edit_frame", "cause"),
    [
        (1, lambda frame: None, "does not reproduce"),
        (1, lambda frame: replace_pts(shift_rows(frame), frame.pts), "does not reproduce"),
        (1, lambda frame: replace_pts(frame, 0), "does not reproduce"),
        (40, lambda frame: None, "frames stopped"),
        (85, lambda frame: None, "frames stopped"),
        (40, lambda frame: frame.reformat(160, 96), "too small"),
        (40, raise_driver_error, "driver error"),
    ],
)
def test_software_takes_over_and_loses_no_frame_when_hardware_fails(
    encode_video, install_fake_driver, caplog, first_failure, edit_frame, cause
):
    path = encode_video(".mp4", X264)
    expected = summarize_frames(path)
    install_fake_driver(lambda number, frame: frame if number < first_failure else edit_frame(frame))
    assert summarize_frames(path) == expected
    assert cause in caplog.text


def test_software_takes_over_when_the_resolution_changes(encode_video, install_fake_driver, caplog, tmp_path):
    path = tmp_path / "both.h264"
    path.write_bytes(
        b"".join(encode_video(".h264", f"{X264} -s {size}").read_bytes() for size in ("qvga", "cif"))
    )
    expected = summarize_frames(path)
    install_fake_driver()
    assert summarize_frames(path) == expected
    assert "format changed" in caplog.text


@pytest.mark.parametrize("options", [f"{X264} -flags +ildct+ilme", f"{X264} -pix_fmt yuv444p"])
def test_hardware_decoder_is_not_opened_for_an_unsupported_stream(encode_video, install_fake_driver, options):
    codecs = install_fake_driver()
    assert len(summarize_frames(encode_video(".ts", options))) == 90
    assert codecs == []


def test_open_codec_sets_the_packet_time_base():
    codec = hardware.open_codec("h264", (320, 180), None)
    assert codec.options == {}  # FFmpeg leaves the options that it does not know
    assert float(getattr(codec, "pkt_timebase", 1e-6)) == 1e-6  # readable since PyAV 19
