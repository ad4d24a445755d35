import pytest
from hypothesis import given
from hypothesis import strategies as st

from earedge.backends.registry import RUNTIMES
from earedge.devices.board import probe_board
from earedge.devices.profiles import PROFILES
from tests.devices import trees
from tests.devices.trees import select_files, write_tree


@pytest.mark.parametrize(
    ("tree", "architecture", "kind", "cores", "first_backend", "camera"),
    [
        (trees.PI_3, "aarch64", "raspberry-pi-4", 4, "tflite", "picamera2"),
        (trees.PI_4, "aarch64", "raspberry-pi-4", 4, "tflite", "picamera2"),
        (trees.PI_5, "aarch64", "raspberry-pi-5", 4, "tflite", "picamera2"),
        (select_files(trees.PI_5, "proc/cpuinfo"), "aarch64", "raspberry-pi-5", 4, "tflite", "picamera2"),
        (trees.ORIN, "aarch64", "jetson", 6, "tensorrt", "csi"),
        (trees.THOR, "aarch64", "jetson", 6, "tensorrt", "csi"),
        (
            select_files(trees.ORIN, "proc/cpuinfo", "etc/nv_tegra_release"),
            "aarch64",
            "jetson",
            6,
            "tensorrt",
            "csi",
        ),
        (trees.ROCKCHIP, "aarch64", "rockchip", 8, "rknn", "usb"),
        (select_files(trees.ROCKCHIP, "proc/cpuinfo"), "aarch64", "arm", 8, "tflite", "usb"),
        (trees.X86, "x86_64", "x86", 2, "openvino", "usb"),
    ],
)
def test_probe_selects_each_boards_profile(tmp_path, tree, architecture, kind, cores, first_backend, camera):
    board = probe_board(write_tree(tmp_path, tree), architecture)
    assert (board.kind, board.cores, board.default_threads) == (kind, cores, min(cores, 4))
    assert (board.profile.backends[0], board.profile.camera) == (first_backend, camera)
    assert bool(board.nvidia_gpu) == (kind == "jetson")


def test_probe_reads_model_cpu_features_and_l4t_release(tmp_path):
    pi_4, pi_5, thor = (
        probe_board(write_tree(tmp_path / str(index), tree), "aarch64")
        for index, tree in enumerate([trees.PI_4, trees.PI_5, trees.THOR])
    )
    assert (pi_4.model, pi_4.cpu_features) == ("Raspberry Pi 4 Model B Rev 1.4", ("asimd",))
    assert "asimddp" in pi_5.cpu_features
    assert (pi_5.l4t_release, thor.l4t_release) == (None, 38)


def test_probe_reports_a_discrete_gpu_on_x86(tmp_path):
    board = probe_board(write_tree(tmp_path, trees.X86 | trees.NVIDIA_CARD), "x86_64")
    assert (board.model, board.cpu_features) == ("Intel(R) Core(TM) i5-1135G7", ("avx2", "avx512_vnni"))
    assert "RTX A2000" in board.nvidia_gpu and "550.54.14" in board.nvidia_gpu


@pytest.mark.parametrize(("quota", "cores"), [("max 100000", 8), ("150000 100000", 2), ("1000 100000", 1)])
def test_probe_limits_cores_to_the_cgroup_quota(tmp_path, quota, cores):
    root = write_tree(tmp_path, trees.ROCKCHIP | {"sys/fs/cgroup/cpu.max": quota})
    assert probe_board(root, "aarch64").cores == cores


def test_probe_uses_earedge_board_only_when_valid(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("EAREDGE_BOARD", " Jetson ")
    assert probe_board(tmp_path, "aarch64").kind == "jetson"
    monkeypatch.setenv("EAREDGE_BOARD", "jetsun")
    assert probe_board(tmp_path, "aarch64").kind == "arm"
    assert "raspberry-pi-5" in caplog.text


@given(
    st.dictionaries(st.sampled_from([*trees.ORIN, *trees.NVIDIA_CARD, "sys/fs/cgroup/cpu.max"]), st.binary())
)
def test_probe_returns_a_usable_board_for_arbitrary_bytes(tmp_path_factory, tree):
    board = probe_board(write_tree(tmp_path_factory.mktemp("root"), tree), "aarch64")
    assert board.kind in PROFILES and board.default_threads >= 1


@pytest.mark.parametrize("name", PROFILES)
def test_profile_exports_files_for_each_of_its_backends(name):
    profile = PROFILES[name]
    for backend in profile.backends:
        readable = {variant for variants in RUNTIMES[backend].variants.values() for variant in variants}
        assert readable & set(profile.exports), backend
