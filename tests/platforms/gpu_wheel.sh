#!/usr/bin/env bash
# The GPU backends' tests on their real packages: the CPU fallback without a GPU, and parity with one.
# shellcheck source=tests/platforms/common.sh
. "$(dirname "$0")/common.sh"

python3 -m venv "$work/venv"
build_wheel
packages=(onnxruntime-gpu)
if command -v nvidia-smi >/dev/null; then
    packages=('onnxruntime-gpu[cuda,cudnn]' tensorrt cuda-bindings)
fi
install_wheel "$work/venv/bin/python" "${packages[@]}"
"$work/venv/bin/python" -m pytest -q -p no:cacheprovider tests/edge/backends/test_{nvidia,cuda_graph}.py "$@"
