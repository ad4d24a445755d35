import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.errors import EarEdgeError
from earedge.media.addresses import is_camera, parse_camera, parse_cameras
from earedge.system.urls import parse_endpoint


@pytest.mark.parametrize(
    ("source", "kind", "name", "target"),
    [
        (None, "default", "default", ""),
        ("1", "usb", "1", "1"),
        ("front door=/dev/video2", "usb", "front door", "/dev/video2"),
        ("picamera2:1", "picamera2", "picamera2:1", "1"),
        ("csi", "csi", "csi", "0"),
        ("RTSP://a:b@cam:554/x?k=v", "stream", "rtsp://cam:554", "rtsp://a:b@cam:554/x?k=v"),
        ("http://[::1]/v?pwd=1", "web", "http://[::1]", "http://[::1]/v?pwd=1"),
        (
            "v4l2src device=/dev/video0 ! jpegdec",
            "gstreamer",
            "gstreamer",
            "v4l2src device=/dev/video0 ! jpegdec",
        ),
        ("yard=v4l2src ! jpegdec", "gstreamer", "yard", "v4l2src ! jpegdec"),
    ],
)
def test_parse_camera_returns_kind_name_and_target(source, kind, name, target):
    address = parse_camera(source)
    assert (address.kind, address.name, address.target) == (kind, name, target)


def test_parse_cameras_gives_distinct_names_up_to_the_limit():
    names = [address.name for address in parse_cameras(["rtsp://nvr/1", "rtsp://nvr/2", "0"])]
    assert names == ["rtsp://nvr #1", "rtsp://nvr #2", "0"]
    with pytest.raises(EarEdgeError, match="limit of 16"):
        parse_cameras(["0"] * 17)


SOURCE_TEMPLATES = [
    "rtsp://admin:{}@cam/live",
    "door=rtsp://admin:{}@cam:554",
    "rtps://admin:{}@cam/live",
    "rtsp:/admin:{}@cam/live",
    "admin:{}@cam/live",
    "http://cam/video?user=admin&password={}",
    "rtsp://cam/user=admin_password={}_channel=1",
    "rtspsrc location=rtsp://cam user-pw={} ! decodebin",
]


@pytest.mark.parametrize("template", SOURCE_TEMPLATES)
@given(st.text("/@#?:=! %1é", max_size=4))
def test_address_parsers_reveal_no_part_of_a_password(template, middle):
    source = template.format(f"XX{middle}XX")
    assert is_camera(source)
    for parse in (parse_camera, lambda address: parse_endpoint(address, ("http", "rtsp"))):
        try:
            output = repr(parse(source))
        except EarEdgeError as error:
            output = str(error)
        assert "xx" not in output.lower()
