# shellcheck shell=bash
# Functions shared by the platform checks. Each keeps its environment in build/platforms, so a second run is quick.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
work=$(realpath -m "${PLATFORMS_DIR:-build/platforms}/$(basename "$0" .sh)")
mkdir -p "$work"
# Not PIP_NO_COMPILE=1: pip assigns that value to its `compile` option, and compiles every installed file.
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1 PIP_COMPILE=0
test_packages=(pytest hypothesis selenium)

# require_packages APT_PACKAGE...
require_packages() {
    dpkg -s "$@" &>/dev/null && return
    echo "error: this check needs: sudo apt-get install $*" >&2
    exit 1
}

run_python310() { PYENV_VERSION=3.10 "${PYTHON310:-python3.10}" "$@"; }

copy_source() {
    rm -rf "$work/source"
    mkdir "$work/source"
    git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -c | tar -C "$work/source" -x
}

# Sets `wheel`. Built from a copy, since setuptools would reuse stale files in build/.
build_wheel() {
    copy_source
    rm -rf "$work/wheel"
    python3 -m pip wheel --no-deps -w "$work/wheel" "$work/source"
    wheel=$(echo "$work"/wheel/*.whl)
}

# install_wheel PYTHON [PIP_ARGUMENT...]
install_wheel() {
    "$1" -m pip install --force-reinstall --no-deps "$wheel"
    "$1" -m pip install "$wheel" "${test_packages[@]}" "${@:2}"
}

# run_runtime_tests PYTHON [PYTEST_ARGUMENT...]
run_runtime_tests() {
    "$1" -c 'import cv2, numpy, platform as p
print(f"{p.machine()}, Python {p.python_version()}, numpy {numpy.__version__}, OpenCV {cv2.__version__}")'
    "$1" -m pytest -q -p no:cacheprovider "${@:2}"
}
