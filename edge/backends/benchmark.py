"""Time a backend in a subprocess, so that a runtime that crashes or is not selected is never imported here."""

import math
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from earedge.backends.base import Backend
from earedge.backends.registry import Networks, get_coarse_size, load_bundle_network, load_networks
from earedge.bundle.manifest import Precision
from earedge.bundle.reader import Bundle
from earedge.errors import EarEdgeError
from earedge.system.subprocess_call import call_in_subprocess

PASS_COUNTS = {"detector": 1, "aligner": 2, "describer": 1}  # inferences for an image of one ear


@dataclass(frozen=True)
class TimingConfig:
    round_count: int = 4  # each round times every network at every precision
    min_run_count: int = 2  # inferences per network and round
    min_duration_s: float = 0.04  # per network and round
    cutoff_ratio: float = 2.0  # an option this many times slower than the fastest gets no further round


DEFAULT_TIMING_CONFIG = TimingConfig()


def time_backend(
    bundle: Bundle,
    backend: str,
    precisions: list[Precision],
    threads: int,
    fastest_ms: float = math.inf,
    config: TimingConfig = DEFAULT_TIMING_CONFIG,
    *,
    requires_rotation: bool = False,
) -> dict[Precision, float]:
    """Return the inference time in ms for an image of one ear, at each precision that loads.

    `fastest_ms` is the best time of the backends timed so far. Raise EarEdgeError if no precision loads.
    With `requires_rotation`, the bundle's rotation network must load too. It is never timed.
    """
    arguments = str(bundle.path.resolve()), backend, precisions, threads, fastest_ms, asdict(config)
    timings: dict[Precision, float] = call_in_subprocess(
        f"{__name__}:time_in_process", *arguments, requires_rotation
    )
    return timings


def time_in_process(
    bundle_path: str,
    backend: str,
    precisions: list[Precision],
    threads: int,
    fastest_ms: float,
    config_fields: dict[str, Any],
    requires_rotation: bool,
) -> dict[Precision, float]:
    """The subprocess's side of `time_backend`."""
    bundle = Bundle.open(bundle_path)
    options, errors = [], []
    for precision in precisions:
        try:
            if requires_rotation and "rotation" in bundle.manifest.roles:
                load_bundle_network(bundle, "rotation", backend, precision, threads)
            options.append(load_networks(bundle, backend, precision, threads))
        except EarEdgeError as error:
            errors.append(error)
    if not options:
        raise errors[0]
    return time_networks(bundle, options, fastest_ms, TimingConfig(**config_fields))


def time_networks(
    bundle: Bundle, options: list[Networks], fastest_ms: float, config: TimingConfig
) -> dict[Precision, float]:
    """Time `options` in interleaved rounds. Only the minimum counts, since other load can only add time."""
    min_ms = {option.precision: dict.fromkeys(option.by_role, math.inf) for option in options}
    totals_ms: dict[Precision, float] = {}
    for _ in range(config.round_count):
        for option in options:
            role_ms = min_ms[option.precision]
            for role, network in option.by_role.items():
                coarse_hw = get_coarse_size(bundle, option.backend) if role == "detector" else None
                input_hw = coarse_hw or bundle.manifest.networks[role].input_hw
                role_ms[role] = min(role_ms[role], _measure_min_ms(network, input_hw, config))
            totals_ms[option.precision] = sum(PASS_COUNTS[role] * ms for role, ms in role_ms.items())
        cutoff_ms = config.cutoff_ratio * min(fastest_ms, *totals_ms.values())
        options = [option for option in options if totals_ms[option.precision] <= cutoff_ms]
    return totals_ms


def _measure_min_ms(network: Backend, input_hw: tuple[int, int], config: TimingConfig) -> float:
    image_rgb = np.random.default_rng(0).integers(0, 256, (*input_hw, 3), np.uint8)
    durations_s: list[float] = []
    while len(durations_s) < config.min_run_count or sum(durations_s) < config.min_duration_s:
        start = time.perf_counter()
        network(image_rgb)
        durations_s.append(time.perf_counter() - start)
    return 1000 * min(durations_s)
