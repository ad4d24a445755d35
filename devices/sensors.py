"""Read temperature, throttling and power, on boards that report them."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from earedge.devices.sysfs import ROOT, read_attribute

PI_THROTTLE_BITS = ("under-voltage", "frequency capped", "throttled", "soft temperature limit")
PI_SINCE_BOOT_SHIFT = 16
VALID_CELSIUS_RANGE = (-40, 150)  # a Jetson's absent zones report −256
MODULE_RAILS = (("VDD_IN",), ("VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"))  # AGX Orin has no total
X86_CPU_SENSORS = ("coretemp", "k10temp")
COMMAND_TIMEOUT_S = 5


@dataclass(frozen=True)
class SensorReading:
    """A field is None if the board does not report it."""

    celsius: float | None  # of the hottest zone
    watts: float | None  # of the whole module
    throttling: list[str] | None
    throttled_since_boot: list[str] | None


def read_sensors(root: Path = ROOT) -> SensorReading:
    flags = _read_pi_throttle_flags(root)
    return SensorReading(
        celsius=_read_max_celsius(root),
        watts=_read_watts(root),
        throttling=_list_active_throttles(root) if flags is None else _decode_throttle_flags(flags),
        throttled_since_boot=None if flags is None else _decode_throttle_flags(flags >> PI_SINCE_BOOT_SHIFT),
    )


def read_power_mode() -> str | None:
    """Return a Jetson's nvpmodel power mode, such as "15W" or "MAXN_SUPER", or None."""
    mode = re.search(r"NV Power Mode: *(.+)", _run_command("nvpmodel", "-q"))
    return mode[1].strip() if mode else None


def _read_integer(path: Path) -> int | None:
    try:
        return int(read_attribute(path))
    except ValueError:
        return None


def _read_max_celsius(root: Path) -> float | None:
    files = list(root.glob("sys/class/thermal/thermal_zone*/temp"))
    for monitor in root.glob("sys/class/hwmon/hwmon*"):
        if read_attribute(monitor / "name") in X86_CPU_SENSORS:
            files.append(monitor / "temp1_input")
    temperatures = [value / 1000 for value in map(_read_integer, files) if value is not None]
    min_celsius, max_celsius = VALID_CELSIUS_RANGE
    return max((celsius for celsius in temperatures if min_celsius < celsius < max_celsius), default=None)


def _read_watts(root: Path) -> float | None:
    rail_watts = {}
    for label in root.glob("sys/bus/i2c/devices/*/hwmon/hwmon*/in*_label"):
        channel = label.name.removeprefix("in").removesuffix("_label")
        millivolts = _read_integer(label.with_name(f"in{channel}_input"))
        milliamps = _read_integer(label.with_name(f"curr{channel}_input"))
        if millivolts is not None and milliamps is not None:
            rail_watts[read_attribute(label)] = millivolts * milliamps / 1e6
    return next(
        (sum(rail_watts[name] for name in names) for names in MODULE_RAILS if rail_watts.keys() >= {*names}),
        None,
    )


def _read_pi_throttle_flags(root: Path) -> int | None:
    if not (root / "dev/vcio").exists():
        return None
    flags = re.search(r"throttled=(0x[0-9a-fA-F]+)", _run_command("vcgencmd", "get_throttled"))
    return int(flags[1], 16) if flags else None


def _decode_throttle_flags(flags: int) -> list[str]:
    return [name for bit, name in enumerate(PI_THROTTLE_BITS) if flags >> bit & 1]


def _list_active_throttles(root: Path) -> list[str] | None:
    """Return the cooling devices that currently cap a clock, or None if the board has no such device."""
    states = {
        kind: _read_integer(device / "cur_state")
        for device in sorted(root.glob("sys/class/thermal/cooling_device*"))
        if "freq" in (kind := read_attribute(device / "type"))
    }
    return [kind for kind, state in states.items() if state] if states else None


def _run_command(*command: str) -> str:
    """Return the command's stdout, or "" if it cannot start or times out."""
    try:
        return subprocess.run(
            command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT_S, check=False
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
