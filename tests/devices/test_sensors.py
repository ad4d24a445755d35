import pytest

from earedge.devices.sensors import SensorReading, read_power_mode, read_sensors
from tests.devices.trees import write_tree

THERMAL = "sys/class/thermal"
MONITOR = "sys/bus/i2c/devices/1-0040/hwmon/hwmon1"


@pytest.fixture
def install_fake_command(tmp_path, monkeypatch):
    """Return a function that puts a fake vendor command on PATH."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def install(name, output):
        write_tree(tmp_path, {f"bin/{name}": f"#!/bin/sh\nprintf '{output}'\n"})
        (tmp_path / "bin" / name).chmod(0o755)

    return install


def test_sensors_are_none_when_the_board_reports_nothing(tmp_path, install_fake_command):
    assert read_sensors(write_tree(tmp_path, {"dev/vcio": ""})) == SensorReading(None, None, None, None)
    assert read_power_mode() is None


def test_sensors_report_temperature_power_and_throttling_on_a_jetson(tmp_path, install_fake_command):
    install_fake_command("nvpmodel", "NV Power Mode: MAXN_SUPER\\n2\\n")
    tree = {
        f"{THERMAL}/thermal_zone0/temp": "48500\n",
        f"{THERMAL}/thermal_zone1/temp": "51250\n",
        f"{THERMAL}/thermal_zone2/temp": "-256000\n",
        f"{THERMAL}/thermal_zone3/temp/unreadable": "",
        f"{THERMAL}/cooling_device0/type": "cpufreq-cpu0\n",
        f"{THERMAL}/cooling_device0/cur_state": "3\n",
        f"{THERMAL}/cooling_device1/type": "pwm-fan\n",
        f"{THERMAL}/cooling_device1/cur_state": "2\n",
    }
    for channel, label, milliamps in [(1, "VDD_SOC", 300), (2, "VDD_IN", 1400)]:
        tree[f"{MONITOR}/in{channel}_label"] = f"{label}\n"
        tree[f"{MONITOR}/in{channel}_input"] = "5000\n"
        tree[f"{MONITOR}/curr{channel}_input"] = f"{milliamps}\n"
    assert read_sensors(write_tree(tmp_path, tree)) == SensorReading(51.25, 7.0, ["cpufreq-cpu0"], None)
    assert read_power_mode() == "MAXN_SUPER"


def test_watts_sum_only_top_level_rails_on_an_agx_orin(tmp_path):
    rails = enumerate(["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0", "VDDQ_VDD2_1V8AO"], 1)
    tree = {
        f"{MONITOR}/{file}": text
        for channel, label in rails
        for file, text in (
            (f"in{channel}_label", label),
            (f"in{channel}_input", "5000"),
            (f"curr{channel}_input", "1000"),
        )
    }
    assert read_sensors(write_tree(tmp_path, tree)).watts == 15


@pytest.mark.parametrize(
    ("flags", "now", "since_boot"),
    [
        ("0x0", [], []),
        ("0x50005", ["under-voltage", "throttled"], ["under-voltage", "throttled"]),
        ("0x80000", [], ["soft temperature limit"]),
    ],
)
def test_throttle_flags_are_decoded_on_a_pi(tmp_path, install_fake_command, flags, now, since_boot):
    install_fake_command("vcgencmd", f"throttled={flags}\\n")
    root = write_tree(tmp_path, {"dev/vcio": "", f"{THERMAL}/thermal_zone0/temp": "81300\n"})
    assert read_sensors(root) == SensorReading(81.3, None, now, since_boot)


def test_temperature_ignores_the_disk_sensor_on_x86(tmp_path):
    tree = {}
    for index, (name, millidegrees) in enumerate([("k10temp", 55000), ("nvme", 70000)]):
        tree[f"sys/class/hwmon/hwmon{index}/name"] = name
        tree[f"sys/class/hwmon/hwmon{index}/temp1_input"] = str(millidegrees)
    assert read_sensors(write_tree(tmp_path, tree)).celsius == 55
