#!/usr/bin/env bash
# Installs earedge and its service on x86-64 Debian or Ubuntu. See --help.
# shellcheck source=devices/install/common.sh
. "$(dirname "$0")/common.sh"

install_earedge "openvino onnxruntime tflite ncnn"
finish_installation
