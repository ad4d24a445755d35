"""The installed package, run outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import cv2
import pytest

from tests.commands import run_earedge
from tests.synthetic import PEOPLE, draw_image

ROOT = Path(__file__).resolve().parents[1]
WORKSTATION_ONLY = ["torch", "onnx", "sklearn", "safetensors", "ultralytics"]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the files that a commit would hold, so that no ignored file reaches a build."""
    path = tmp_path_factory.mktemp("repository")
    names = subprocess.check_output(
        ["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True
    )
    for name in names.split("\0"):
        if (ROOT / name).is_file():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, path / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (
        ["init"],
        ["config", "core.compression", "0"],
        ["add", "."],
        ["commit", "--no-verify", "-m", "Test"],
    ):
        subprocess.run([*git, *arguments], cwd=path, check=True, capture_output=True)
    return path


def install_package(requirement, directory):
    """Install into a new venv in `directory`. Return its site-packages, and a function that runs its `earedge`."""
    venv.create(directory / "venv")
    python = directory / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python]
    # Unlike --no-compile, the variable also applies to the isolated build environment.
    environment = os.environ | {"PIP_COMPILE": "0"}
    subprocess.run([*pip, "install", "-q", "--no-deps", requirement], check=True, env=environment)
    (packages,) = (directory / "venv/lib").glob("python*/site-packages")
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"earedge"}
    # Use this environment's dependencies, except those that a device lacks.
    hide_modules = f"import sys; sys.modules.update(dict.fromkeys({WORKSTATION_ONLY}))"
    (packages / "dependencies.pth").write_text(f"{sysconfig.get_path('purelib')}\n{hide_modules}\n")

    def run_installed(*arguments):
        command = [python.with_name("earedge"), *arguments]
        return subprocess.run(command, cwd=directory, capture_output=True, text=True)

    return packages, run_installed


def assert_complete(packages, repository):
    """Assert that every file of each source package is installed."""
    for marker in repository.glob("*/__init__.py"):
        source = marker.parent
        if source.name not in ("benchmarks", "tests"):
            target = packages / "earedge" / ("" if source.name == "edge" else source.name)
            names = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
            assert [name for name in names if not (target / name).is_file()] == []


def test_wheel_runs_the_demo_without_workstation_packages(repository, tmp_path):
    # The wheel is built from the sdist, so this also checks that the sdist is complete.
    build = [sys.executable, "-m", "build", "--installer", "uv", "--outdir", tmp_path / "dist", repository]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert wheel.stat().st_size <= 29_000_000
    packages, run_installed = install_package(wheel, tmp_path)
    assert_complete(packages, repository)

    demo = run_installed("demo")
    assert demo.returncode == 0, demo.stderr
    visits = [line.split(" in ")[0] for line in demo.stdout.splitlines() if line.startswith("Saw")]
    assert visits == ["Saw Amber", "Saw Blue", "Saw a stranger", "Saw Coral"]
    assert "rendered" in demo.stdout
    assert (tmp_path / "demo-output/demo.mp4").stat().st_size > 10_000
    for extra, arguments in {"train": ["train", "detector", "data.yaml"], "export": ["export"]}.items():
        result = run_installed(*arguments)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert f'pip install ".[{extra}]"' in result.stderr


def test_git_url_installs_a_package_that_identifies_a_person(repository, enrolled_gallery, tmp_path):
    packages, run_installed = install_package(f"git+{repository.as_uri()}", tmp_path)
    assert_complete(packages, repository)
    cv2.imwrite(str(tmp_path / "probe.png"), draw_image(PEOPLE["Amber"], 5))
    result = run_installed("run", "probe.png", "--gallery", shutil.copy(enrolled_gallery, tmp_path))
    assert result.returncode == 0 and ": Amber" in result.stdout, result.stderr


COMMANDS = [
    *["demo", "enroll", "run", "serve", "export", "doctor", "bench", "bench compare"],
    *[f"people {verb}" for verb in ("list", "rename", "remove", "export", "import", "publish", "calibrate")],
    *[f"bundle {verb}" for verb in ("check", "install", "rollback")],
    *[f"eval {task}" for task in ("detect", "landmarks", "identity")],
    *[f"train {task}" for task in ("detector", "aligner", "features")],
]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_does_not_import_numpy(command):
    result = run_earedge(*command.split(), "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert f"earedge {command}" in result.stdout.partition("Example")[2]
    assert "numpy" not in result.stderr
