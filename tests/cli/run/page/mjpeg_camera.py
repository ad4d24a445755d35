"""An MJPEG camera on loopback, whose scene a test replaces while the service runs."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

import cv2

from earedge.datasets.synthetic2d.heads import Pose, composite_head, draw_room

SIZE_WH = (640, 360)
FPS, IDLE_FPS = 6, 2


def draw_scene(person=None, center_xy=(0.5, 0.5), ear_px=94):
    """Return a frame of the room, with the ear of `person` at `center_xy`, in fractions of the frame."""
    frame = draw_room(SIZE_WH, 0)
    if person is not None:
        composite_head(frame, person, Pose((center_xy[0] * SIZE_WH[0], center_xy[1] * SIZE_WH[1]), ear_px))
    return frame


class MjpegCamera:
    def __init__(self):
        camera, self._is_closed = self, threading.Event()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200)
                if self.path != "/stream":
                    self.send_header("Content-Type", "text/html")
                    self.end_headers()
                    self.wfile.write(b"<body>Camera settings")
                    return
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                with suppress(OSError):
                    camera._stream_frames(self.wfile)

            def log_message(self, *_):
                pass

        self.show_empty_room()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/stream"
        self.settings_url = f"http://localhost:{self._server.server_port}/"  # a page of another site
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def show_frames(self, frames_bgr, fps=FPS):
        """Stream `frames_bgr` in a loop."""
        self._scene = [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames_bgr], fps

    def show_person(self, person, **options):
        self.show_frames([draw_scene(person, **options)])

    def show_empty_room(self):
        self.show_frames([draw_scene()], IDLE_FPS)

    def disconnect(self):
        """End each stream at once, until the next call of a `show_` method."""
        self._scene = None

    def close(self):
        self._is_closed.set()
        self._server.shutdown()
        self._server.server_close()

    def _stream_frames(self, file):
        for index in count():
            if not (scene := self._scene):
                return
            jpegs, fps = scene
            file.write(b"--frame\r\nContent-Type: image/jpeg\r\n\r\n" + jpegs[index % len(jpegs)] + b"\r\n")
            if self._is_closed.wait(1 / fps):
                return
