import json
import logging
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest

from earedge.backends import benchmark, registry
from earedge.backends.gpu_setup import GPU_BACKENDS
from earedge.backends.runtimes import RUNTIMES, Runtime, map_to_same_precision
from earedge.backends.selection import select_networks
from earedge.bundle.reader import Bundle
from earedge.devices.profiles import PROFILES
from earedge.errors import EarEdgeError

MODULES = {
    "openvino": {"openvino"},
    "onnxruntime": {"onnxruntime"},
    "tflite": {"ai_edge_litert", "tflite_runtime"},
    "ncnn": {"ncnn"},
}
BUNDLE = Bundle.open()
USABLE_OPTIONS = [
    (backend, precision)
    for backend in MODULES
    if registry.is_installed(backend)
    for precision in registry.list_precisions(BUNDLE, backend)
]
requires_two_backends = pytest.mark.skipif(
    len({backend for backend, _ in USABLE_OPTIONS}) < 2, reason="needs two backends"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "earedge")
    return tmp_path / "cache/earedge/backends"


@pytest.fixture
def timed_backends(monkeypatch):
    """Replace timing, so that the last usable option is the fastest. Return the backends that get timed."""
    timed = []

    def time_backend(bundle, backend, precisions, threads, fastest_ms):
        timed.append(backend)
        return {name: 1.0 if (backend, name) == USABLE_OPTIONS[-1] else 9.0 for name in precisions}

    monkeypatch.setattr(benchmark, "time_backend", time_backend)
    return timed


def select_option(*arguments, bundle=BUNDLE, **options):
    networks = select_networks(bundle, *arguments, **options)
    return networks.backend, networks.precision


@requires_two_backends
def test_auto_caches_timings_and_imports_only_the_fastest_backend(cache, caplog):
    winner = select_option(threads=1)
    timings = {
        (path.name.partition("-")[0], precision): ms
        for path in cache.iterdir()
        for precision, ms in json.loads(path.read_text()).items()
    }
    assert set(timings) == set(USABLE_OPTIONS) and winner == min(timings, key=timings.get)
    assert f"Using {' '.join(winner)}: the fastest here on 1 thread" in caplog.text

    warm_start = (
        "import sys; from earedge.bundle.reader import Bundle; from earedge.backends.selection import select_networks;"
        "select_networks(Bundle.open(), threads=1); print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", warm_start], text=True).split())
    assert [backend for backend, modules in MODULES.items() if modules & loaded] == [winner[0]]
    assert not loaded & {"earedge.backends.benchmark", "torch"}


@requires_two_backends
def test_auto_times_again_when_threads_models_or_board_change(timed_backends, monkeypatch, tmp_path):
    assert select_option(threads=1) == USABLE_OPTIONS[-1]
    backend_count = len(timed_backends)
    copy = Bundle.open(shutil.copytree(BUNDLE.path, tmp_path / "copy"))
    select_option(threads=1, bundle=copy)
    assert len(timed_backends) == backend_count
    select_option(threads=2)
    assert len(timed_backends) == 2 * backend_count
    unused = next(
        file for file in copy.manifest.networks["aligner"].files if file.precision != USABLE_OPTIONS[-1][1]
    )
    copy.manifest.sha256[unused.path] = "other weights"
    select_option(threads=1, bundle=copy)
    assert len(timed_backends) == 3 * backend_count
    monkeypatch.setenv("EAREDGE_BOARD", "raspberry-pi-4")
    select_option(threads=1)
    assert len(timed_backends) == 4 * backend_count


@requires_two_backends
@pytest.mark.parametrize(
    "content", [b"", b'{"int8": 0.', b"\xff\x00", b"[]", b'{"int4": 1}', b'{"int8": "x"}', b'{"fp16": 1}']
)
def test_auto_times_again_when_the_cache_is_corrupt(timed_backends, cache, content):
    select_option()
    for path in cache.iterdir():
        path.write_bytes(content)
    assert select_option() == USABLE_OPTIONS[-1]
    assert all(path.read_bytes() != content for path in cache.iterdir())


@requires_two_backends
def test_auto_skips_a_low_parity_file_unless_it_is_requested(timed_backends, tmp_path):
    copy = Bundle.open(shutil.copytree(BUNDLE.path, tmp_path / "copy"))
    for file in copy.manifest.networks["detector"].files:
        file.parity["agreement"] = 0.92 if file.precision == "int8" else 1
    assert select_option(bundle=copy)[1] == "fp32"
    assert select_option(bundle=copy, precision="int8")[1] == "int8"


@requires_two_backends
def test_auto_works_with_an_unwritable_cache(timed_backends, tmp_path):
    (tmp_path / "cache").write_text("a file in place of the directory")
    assert select_option() == USABLE_OPTIONS[-1]


@requires_two_backends
def test_auto_skips_a_runtime_that_crashes(tmp_path, monkeypatch, caplog):
    broken_backend = USABLE_OPTIONS[0][0]
    for module in MODULES[broken_backend]:
        (tmp_path / f"{module}.py").write_text("import signal; signal.raise_signal(signal.SIGKILL)")
    monkeypatch.syspath_prepend(tmp_path)
    assert select_option(threads=1)[0] != broken_backend
    assert f"{broken_backend} is skipped: its process ended with status -9" in caplog.text


@requires_two_backends
def test_auto_falls_back_when_the_fastest_option_fails_to_load(timed_backends, tmp_path, caplog):
    bundle = Bundle.open(shutil.copytree(BUNDLE.path, tmp_path / "copy"))
    registry.get_model_path(Bundle.open(bundle.path), "detector", *USABLE_OPTIONS[-1]).write_bytes(b"corrupt")
    assert select_option(bundle=bundle) != USABLE_OPTIONS[-1]
    assert "does not match its hash" in caplog.text


def test_selection_times_nothing_when_backend_and_precision_are_named(timed_backends):
    assert select_option(*USABLE_OPTIONS[0]) == USABLE_OPTIONS[0] and not timed_backends


def test_selection_keeps_a_named_backend_or_precision(timed_backends):
    assert select_option(USABLE_OPTIONS[0][0])[0] == USABLE_OPTIONS[0][0]
    assert select_option(precision=USABLE_OPTIONS[0][1])[1] == USABLE_OPTIONS[0][1]


@pytest.mark.skipif(any(map(registry.is_installed, GPU_BACKENDS)), reason="needs no GPU backend installed")
def test_auto_warns_when_a_jetson_runs_on_its_cpu(timed_backends, monkeypatch, caplog):
    monkeypatch.setenv("EAREDGE_BOARD", "jetson")
    assert select_option()[0] in ("tflite", "onnxruntime")
    assert "the GPU is not used: TensorRT is not installed" in caplog.text and "jetson.sh" in caplog.text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("coral",), "no backend 'coral'"),
        (("auto", "int4"), "no precision 'int4'"),
        (("auto", "auto", 0), "at least 1"),
        (("auto", "fp16"), "earedge export --format .* --precision fp16"),
    ],
)
def test_selection_names_the_cause_for_invalid_arguments(arguments, message):
    with pytest.raises(EarEdgeError, match=message):
        select_option(*arguments)


@pytest.mark.parametrize("board", ["raspberry-pi-5", "jetson", "rockchip"])
def test_auto_gives_the_install_command_when_no_backend_is_installed(monkeypatch, board):
    monkeypatch.setattr(registry, "is_installed", lambda backend: False)
    monkeypatch.setenv("EAREDGE_BOARD", board)
    with pytest.raises(EarEdgeError, match=r'pip install "\.\[tflite\]"'):
        select_option()


def test_auto_lists_a_backend_that_is_only_in_the_runtime_table(monkeypatch):
    monkeypatch.setitem(
        RUNTIMES,
        "novel",
        Runtime("onnx_runtime:load", ("onnxruntime",), "novel", map_to_same_precision("onnx")),
    )
    assert select_networks(Bundle.open(), "novel", "int8").backend == "novel"
    assert all(registry.list_automatic_backends(profile)[-1] == "novel" for profile in PROFILES.values())


@pytest.mark.parametrize(
    ("fastest_ms", "round_counts"),
    [(float("inf"), {"fp32": 1, "fp16": 4, "int8": 4}), (1.0, {"fp32": 1, "fp16": 1, "int8": 1})],
)
def test_timing_stops_after_one_round_for_a_much_slower_option(monkeypatch, fastest_ms, round_counts):
    durations_s, clock, run_counts = {"fp32": 9.0, "fp16": 5.0, "int8": 4.0}, [0.0], Counter()

    def make_networks(precision):
        def run_network(image_rgb):
            clock[0] += durations_s[precision]
            run_counts[precision] += 1

        return registry.Networks({"aligner": run_network}, "fake", precision)

    monkeypatch.setattr(benchmark, "time", SimpleNamespace(perf_counter=lambda: clock[0]))
    config = benchmark.TimingConfig(min_run_count=1)
    timings = benchmark.time_networks(BUNDLE, list(map(make_networks, durations_s)), fastest_ms, config)
    assert timings == {"fp32": 18000, "fp16": 10000, "int8": 8000} and run_counts == round_counts
