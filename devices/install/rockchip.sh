#!/usr/bin/env bash
# Installs earedge and its service on a Rockchip board with 64-bit Debian or Ubuntu. See --help.
# shellcheck source=devices/install/common.sh
. "$(dirname "$0")/common.sh"

install_earedge "tflite ncnn openvino onnxruntime"
if ! pip_install rknn-toolkit-lite2; then
    log_warning "the NPU is not used: rknn-toolkit-lite2 needs aarch64 and Python 3.12 or earlier; see --python"
elif [[ ! -e /usr/lib/librknnrt.so ]]; then
    log_warning "the NPU is not used until librknnrt.so from Rockchip's rknn-toolkit2 repository is in /usr/lib"
fi
finish_installation
