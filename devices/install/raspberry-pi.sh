#!/usr/bin/env bash
# Installs earedge and its service on 64-bit Raspberry Pi OS, or on another Arm board's Debian. See --help.
# shellcheck source=devices/install/common.sh
. "$(dirname "$0")/common.sh"

if [[ -e /etc/rpi-issue ]]; then
    apt_packages+=(python3-picamera2)
fi
install_earedge "tflite ncnn openvino onnxruntime"
finish_installation
