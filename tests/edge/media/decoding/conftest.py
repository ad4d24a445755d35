import pytest

from tests.programs import run_ffmpeg


@pytest.fixture(scope="session")
def encode_video(tmp_path_factory):
    """Return a function that encodes 90 frames of a moving pattern, with a keyframe every 15."""
    paths = {}

    def encode(suffix, options):
        if (suffix, options) not in paths:
            path = paths[suffix, options] = tmp_path_factory.mktemp("video") / f"pattern{suffix}"
            source = "-f lavfi -i testsrc2=s=320x180:r=15:d=6 -g 15 -b:v 400k -threads 1"
            run_ffmpeg(*source.split(), *options.split(), path)
        return paths[suffix, options]

    return encode
