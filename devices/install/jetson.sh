#!/usr/bin/env bash
# Installs earedge and its service on JetPack 6 or later. See --help.
# shellcheck source=devices/install/common.sh
. "$(dirname "$0")/common.sh"

# Never the CPU build of onnxruntime, which would overwrite the GPU build.
install_earedge "tflite"
install_jetson_gpu_packages
render_template jetson.conf /etc/systemd/system/earedge.service.d/jetson.conf 644
finish_installation
