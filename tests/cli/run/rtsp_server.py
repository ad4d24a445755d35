"""An H.264 camera with a login, on loopback. The system's Python runs it, for GStreamer's bindings.

Usage: rtsp_server.py PORT FRAMES.yuv|RECORDING.mp4 WIDTH HEIGHT FPS USER PASSWORD TRANSPORTS
"""

import itertools
import mmap
import sys
import threading
import time
from pathlib import Path

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtsp", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtsp, GstRtspServer  # noqa: E402

port, clip, user, password = sys.argv[1], Path(sys.argv[2]), *sys.argv[6:8]
width, height, fps = map(int, sys.argv[3:6])
frame_bytes = width * height * 3 // 2


def stamp_frame(frame):
    """Draw the monotonic clock in ms in the top left corner, as 32 squares of 16 px."""
    now = int(time.monotonic() * 1000)
    row = b"".join((b"\xeb" if now >> bit & 1 else b"\x10") * 16 for bit in range(32))[:width]
    return (
        b"".join(row + frame[y * width + len(row) : (y + 1) * width] for y in range(16)) + frame[16 * width :]
    )


def push_frames(source, stop_event):
    with clip.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as frames:
        for start in itertools.cycle(range(0, len(frames), frame_bytes)):
            if stop_event.wait(1 / fps - time.monotonic() % (1 / fps)):
                return
            source.emit(
                "push-buffer", Gst.Buffer.new_wrapped(stamp_frame(frames[start : start + frame_bytes]))
            )


def start_streaming(_factory, media):
    stop_event = threading.Event()
    media.connect("unprepared", lambda _: stop_event.set())
    threading.Thread(
        target=push_frames, args=(media.get_element().get_by_name("source"), stop_event), daemon=True
    ).start()


Gst.init(None)
factory = GstRtspServer.RTSPMediaFactory()
factory.set_launch(
    "( appsrc name=source is-live=true do-timestamp=true format=time max-buffers=2 leaky-type=downstream "
    f"caps=video/x-raw,format=I420,width={width},height={height},framerate={fps}/1 "
    f"! x264enc speed-preset=ultrafast tune=zerolatency threads=1 pass=quant quantizer=20 key-int-max={fps} "
    "! rtph264pay name=pay0 pt=96 config-interval=-1 )"
)
if sys.argv[8] == "udp":
    factory.set_protocols(GstRtsp.RTSPLowerTrans.UDP)
if clip.suffix == ".mp4":
    factory.set_launch(
        f'( filesrc location="{clip}" ! qtdemux ! rtph264pay name=pay0 pt=96 config-interval=-1 )'
    )
else:
    factory.connect("media-configure", start_streaming)
permissions = GstRtspServer.RTSPPermissions()
for permission in ("media.factory.access", "media.factory.construct"):
    permissions.add_permission_for_role("viewer", permission, True)
factory.set_permissions(permissions)
token = GstRtspServer.RTSPToken()
token.set_string("media.factory.role", "viewer")
auth = GstRtspServer.RTSPAuth()
auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/door", factory)
if not server.attach(None):
    sys.exit(f"port {port} is taken")
GLib.MainLoop().run()
