"""Detect the board from /proc and /sys."""

import logging
import math
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from earedge.devices.profiles import PROFILES, Profile
from earedge.devices.sysfs import ROOT, read_attribute

logger = logging.getLogger(__name__)

X86_MACHINES = ("x86_64", "amd64", "i386", "i686")
# The instruction sets that determine the speed of fp16 and INT8 inference.
INFERENCE_CPU_FEATURES = frozenset(
    {"avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "neon", "asimd", "asimdhp", "asimddp", "i8mm"}
)


@dataclass(frozen=True)
class Board:
    kind: str  # a key of PROFILES
    model: str
    architecture: str
    cores: int  # physical cores that this process may use
    cpu_features: tuple[str, ...]
    nvidia_gpu: str | None  # the GPU model and driver version; None without an NVIDIA GPU
    l4t_release: int | None  # 36 is JetPack 6

    @property
    def profile(self) -> Profile:
        return PROFILES[self.kind]

    @property
    def default_threads(self) -> int:
        return min(self.cores, self.profile.max_threads)


def probe_board(root: Path = ROOT, architecture: str | None = None) -> Board:
    """Return the board described under `root`. EAREDGE_BOARD overrides its kind, which containers may hide."""
    architecture = architecture or platform.machine().lower()
    cpuinfo = read_attribute(root / "proc/cpuinfo")
    compatible = read_attribute(root / "proc/device-tree/compatible").split("\0")
    tegra_release = read_attribute(root / "etc/nv_tegra_release")
    l4t = re.match(r"# R(\d+)", tegra_release)
    is_jetson = bool(l4t) or any(entry.startswith("nvidia,tegra") for entry in compatible)
    model = read_attribute(root / "proc/device-tree/model").strip("\0") or next(
        iter(_find_values(cpuinfo, "Model", "model name")), architecture
    )
    features = " ".join(_find_values(cpuinfo, "flags", "Features")[:1]).split()
    return Board(
        kind=_read_kind_override()
        or ("jetson" if is_jetson else _detect_kind(architecture, compatible, model)),
        model=model,
        architecture=architecture,
        cores=_count_usable_cores(root, cpuinfo),
        cpu_features=tuple(sorted(INFERENCE_CPU_FEATURES.intersection(features))),
        nvidia_gpu=f"{model} {tegra_release.partition(', GCID')[0]}"
        if is_jetson
        else _describe_discrete_gpu(root),
        l4t_release=int(l4t[1]) if l4t else None,
    )


def _read_kind_override() -> str | None:
    kind = os.environ.get("EAREDGE_BOARD", "").strip().lower()
    if kind and kind not in PROFILES:
        logger.warning("EAREDGE_BOARD=%s is ignored: it must be one of %s", kind, ", ".join(PROFILES))
    return kind if kind in PROFILES else None


def _detect_kind(architecture: str, compatible: list[str], model: str) -> str:
    if architecture in X86_MACHINES:
        return "x86"
    # cpuinfo's "Hardware" is BCM2835 on every Pi, but its "Model" is correct, and visible in containers.
    if "brcm,bcm2712" in compatible or re.match(r"Raspberry Pi (Compute Module )?5", model):
        return "raspberry-pi-5"
    if model.startswith("Raspberry Pi") or any(entry.startswith("raspberrypi,") for entry in compatible):
        return "raspberry-pi-4"  # also older models, which need the same camera stack
    return "rockchip" if any(entry.startswith("rockchip,") for entry in compatible) else "arm"


def _find_values(text: str, *keys: str) -> list[str]:
    """Return the values of the `key: value` lines in `text`, in the order of `keys`."""
    return [value for key in keys for value in re.findall(rf"^{key}[ \t]*:[ \t]*(.*)$", text, re.MULTILINE)]


def _count_usable_cores(root: Path, cpuinfo: str) -> int:
    """Return the least of the physical core count, the affinity mask's size and the cgroup CPU quota."""
    physical_cores = set(
        zip(_find_values(cpuinfo, "physical id"), _find_values(cpuinfo, "core id"), strict=False)
    )
    limits = [len(physical_cores) or len(_find_values(cpuinfo, "processor")) or os.cpu_count() or 1]
    if root == ROOT and hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    if quota := re.fullmatch(r"(\d+) (\d+)", read_attribute(root / "sys/fs/cgroup/cpu.max")):
        limits.append(math.ceil(int(quota[1]) / int(quota[2])))
    return min(limits)


def _describe_discrete_gpu(root: Path) -> str | None:
    driver = root / "proc/driver/nvidia"
    cards = sorted(driver.glob("gpus/*/information"))
    models = [model for card in cards for model in _find_values(read_attribute(card), "Model")]
    version = read_attribute(driver / "version").partition("\n")[0]
    return ", ".join([*models, version]) if version else None
