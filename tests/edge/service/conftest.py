import pytest

from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.media.video_writer import VideoWriter
from tests.synthetic import STRANGER


@pytest.fixture(scope="session")
def clip(tmp_path_factory):
    """A video of Amber and then a stranger."""
    path = tmp_path_factory.mktemp("clip") / "door.mp4"
    with VideoWriter(path, 10) as writer:
        for frame in generate_walk_frames([1, STRANGER], (960, 540), 20):
            writer.write(frame)
    return path
