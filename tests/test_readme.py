"""The README's own commands and Python, run on synthetic people."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import cv2

from earedge.datasets.synthetic2d.clips import generate_walk_frames
from earedge.media.video_writer import VideoWriter
from tests.commands import run_earedge
from tests.synthetic import draw_image, save_image

ROOT = Path(__file__).resolve().parents[1]
README = (ROOT / "README.md").read_text("utf-8")


def extract_code_blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", README, re.DOTALL)


def test_readme_examples_run_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    for shot in range(3):
        save_image(tmp_path / "ada" / f"{shot}.jpg", draw_image(1, shot))
    save_image(tmp_path / "visitor.jpg", draw_image(1))
    with VideoWriter(tmp_path / "door.mp4", 30) as clip:
        for frame in generate_walk_frames([1], (960, 540), 20):
            clip.write(frame)

    commands = [
        shlex.split(line, comments=True) for block in extract_code_blocks("sh") for line in block.splitlines()
    ]
    file_commands = [
        words[1:]
        for words in commands
        if words[0] == "earedge" and "--camera" not in words and words[1] != "doctor"
    ]
    outputs = {words[0]: run_earedge(*words).stdout for words in file_commands}
    assert "Ada: 3 added" in outputs["enroll"]
    assert "Ada" in outputs["run"]
    assert cv2.VideoCapture("named.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 20

    (example,) = extract_code_blocks("python")
    assert subprocess.run([sys.executable, "-c", example], capture_output=True, text=True).stdout.startswith(
        "Ada left"
    )

    for words in commands:
        if words[0] == "make":
            subprocess.run([*words, "--dry-run"], cwd=ROOT, check=True, capture_output=True)
        elif words[0] == "sudo" and "/" in words[1]:
            assert (ROOT / words[1]).stat().st_mode & 0o111


def test_documentation_links_resolve():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
                ], (page.name, anchor)
