"""A frame is corrupt if its pixels differ from those that the intact stream gives."""

import io
import zlib
from contextlib import closing
from itertools import islice

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.media.cameras.camera import read_camera
from earedge.media.decoding.decoder import Decoder
from earedge.media.decoding.h264 import HeaderParser
from earedge.media.video import read_video

X264 = "-c:v libx264 -preset veryfast"
P_FRAMES, B_FRAMES = f"{X264} -bf 0", f"{X264} -bf 3"
OPEN_GOP = f"{X264} -x264-params open-gop=1:b-adapt=0:bframes=3"
SCALING_LISTS = f"{X264} -x264-params cqm4={','.join(map(str, range(8, 24)))}"
HEVC = "-c:v libx265 -preset ultrafast -x265-params log-level=none"
DATAGRAM_BYTES = 7 * 188


def decode_frames(content, edit_packet=lambda index, packet: packet, thread_count=1):
    """Return the checksum and the flag of each frame, by timestamp."""
    with av.open(io.BytesIO(content)) as container:
        decoder = Decoder.from_stream(container.streams.video[0], thread_count, waits_for_references=True)
        packets = (edit_packet(index, packet) for index, packet in enumerate(container.demux(video=0)))
        return {
            frame.timestamp: (zlib.crc32(frame.buffer.to_bgr()), frame.is_corrupt)
            for packet in packets
            if packet is not None
            for frame in decoder.decode_packet(packet)
        }


def drop_datagrams(content, seed):
    """Lose 3% of the datagrams in the middle of an MPEG-TS stream."""
    rng, size = np.random.default_rng(seed), len(content)
    return b"".join(
        content[start : start + DATAGRAM_BYTES]
        for start in range(0, size, DATAGRAM_BYTES)
        if not 0.2 < start / size < 0.6 or rng.random() > 0.03
    )


def assert_changed_frames_are_flagged(expected, actual):
    changed = [time for time, (checksum, _) in actual.items() if checksum != expected.get(time, [None])[0]]
    assert changed
    assert [time for time in changed if not actual[time][1]] == []
    flags = [is_corrupt for _, is_corrupt in actual.values()]
    assert not any(flags[:10] + flags[-10:])


@pytest.mark.parametrize("thread_count", [1, 4])
@pytest.mark.parametrize("options", [P_FRAMES, B_FRAMES, OPEN_GOP, HEVC])
def test_decoder_flags_every_changed_frame_when_datagrams_are_lost(encode_video, options, thread_count):
    content = encode_video(".ts", options).read_bytes()
    expected = decode_frames(content)
    for seed in range(4):
        actual = decode_frames(drop_datagrams(content, seed), thread_count=thread_count)
        assert_changed_frames_are_flagged(expected, actual)


@pytest.mark.parametrize("suffix", [".ts", ".mp4"])
@pytest.mark.parametrize("options", [P_FRAMES, B_FRAMES, SCALING_LISTS])
def test_decoder_flags_dependent_frames_when_a_whole_frame_is_lost(encode_video, suffix, options):
    """As over RTP, where neither the demuxer nor the decoder sets a flag."""
    content = encode_video(suffix, options).read_bytes()
    actual = decode_frames(content, lambda index, packet: None if index in (16, 45) else packet)
    assert_changed_frames_are_flagged(decode_frames(content), actual)


@pytest.mark.parametrize("thread_count", [1, 4])
@pytest.mark.parametrize("options", [P_FRAMES, B_FRAMES, OPEN_GOP])
def test_decoder_flags_dependent_frames_when_only_concealment_shows_a_loss(
    encode_video, options, thread_count
):
    def truncate_packet(index, packet):
        if index not in (17, 21, 40, 46):
            return packet
        truncated = av.Packet(packet.size // 2)
        truncated.update(bytes(packet)[: truncated.size])
        truncated.pts, truncated.is_keyframe = packet.pts, packet.is_keyframe
        return truncated

    content = encode_video(".ts", options).read_bytes()
    actual = decode_frames(content, truncate_packet, thread_count)
    assert_changed_frames_are_flagged(decode_frames(content), actual)


def test_decoder_flags_no_frame_before_a_loss_or_from_the_next_keyframe(encode_video):
    content = encode_video(".ts", P_FRAMES).read_bytes()
    frames = decode_frames(content, lambda index, packet: None if index == 20 else packet)
    assert [is_corrupt for _, is_corrupt in frames.values()] == [False] * 20 + [True] * 9 + [False] * 60


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        *((".ts", options) for options in (P_FRAMES, B_FRAMES, OPEN_GOP, SCALING_LISTS, HEVC)),
        (".mp4", B_FRAMES),
        (".h264", f"{B_FRAMES} -g 250"),  # frame_num wraps around
        (".flv", f"{X264} -x264-params slices=4:intra-refresh=1"),
        (".ts", f"{X264} -flags +ildct+ilme"),
        (".mkv", f"{X264} -pix_fmt yuv444p"),
        (".mkv", rf"{X264} -vf select=not(between(n\,20\,40)) -vsync vfr"),
        (".avi", "-c:v mjpeg"),
        (".avi", "-c:v mpeg4 -bf 2"),
        (".mpg", "-c:v mpeg2video -bf 2 -r 25"),
    ],
)
def test_read_video_flags_no_frame_of_an_intact_file(encode_video, suffix, options):
    path = encode_video(suffix, options)
    with av.open(str(path)) as container:
        frame_count = sum(1 for _ in container.decode(video=0))
    assert [frame.is_corrupt for frame in read_video(path)] == [False] * frame_count


@pytest.mark.parametrize("options", [P_FRAMES, B_FRAMES])
def test_read_video_flags_no_frame_when_a_recording_starts_between_keyframes(encode_video, options):
    content = encode_video(".ts", options).read_bytes()
    flags = [frame.is_corrupt for frame in read_video(io.BytesIO(content[188 * 100 :]))]
    assert flags == [False] * 75


def test_camera_reports_corrupt_frames(encode_video, tmp_path):
    content = encode_video(".ts", P_FRAMES).read_bytes()
    (tmp_path / "lossy.ts").write_bytes(content[: 188 * 60] + content[188 * 67 :])
    with closing(read_camera(str(tmp_path / "lossy.ts"))) as frames:
        assert any(frame.is_corrupt for frame in islice(frames, 15))


@given(st.lists(st.sampled_from([b"\0\0\1\x67", b"\0\0\1\x41", b"\0\0\0\2", b"\1"]) | st.binary(max_size=12)))
def test_header_parser_accepts_invalid_bytes(parts):
    content = b"".join(parts)
    assert not HeaderParser(content).parse_packet(memoryview(b"")).follows_gap
    assert len(HeaderParser(content).parse_packet(memoryview(content))) == 2
