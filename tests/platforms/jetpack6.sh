#!/usr/bin/env bash
# jetson.sh on JetPack 6's versions: Python 3.10, pip 22.0.2, setuptools 59.6, numpy 1.21, and an OpenCV that pip
# does not know of. OPENCV=4.5.4.60 takes Ubuntu 22.04's in place of JetPack's 4.8. NEW_PIP=1 starts from the newest pip.
# shellcheck source=tests/platforms/common.sh
. "$(dirname "$0")/common.sh"

copy_source
rm -rf "$work/system" "$work/root"
mkdir "$work/system"
prefix=$(run_python310 -c 'import sys; print(sys.base_prefix)')
[[ $prefix != /usr ]] || { echo "error: PYTHON310 must name a Python 3.10 with a prefix of its own" >&2; exit 1; }
tar -C "$prefix" --exclude=site-packages --exclude=test --exclude='*.a' -c bin lib | tar -C "$work/system" -x
system=$work/system/bin/python3.10
packages=$work/system/lib/python3.10/site-packages
pip=pip$([[ -n ${NEW_PIP:-} ]] || echo ==22.0.2)
run_python310 -m pip install --no-deps --target "$packages" setuptools==59.6.0 numpy==1.21.5 \
    "opencv-python-headless==${OPENCV:-4.8.0.74}"
rm -r "$packages"/opencv_python_headless-*.dist-info
run_python310 -m pip download --no-deps --dest "$work/system/lib/python3.10/wheels" "$pip" setuptools==59.6.0
# As on Ubuntu, where a new venv gets the distribution's wheels.
sed -i "s|^_WHEEL_PKG_DIR = .*|_WHEEL_PKG_DIR = '$work/system/lib/python3.10/wheels'|" "$work/system/lib/python3.10/ensurepip/__init__.py"

"$work/source/devices/install/jetson.sh" --root "$work/root" --python "$system"
python=$work/root/opt/earedge/bin/python
"$python" -I -c "import cv2, numpy, importlib.metadata, cuda.bindings.driver
assert importlib.metadata.version('cuda-bindings').startswith('12.'), 'not the bindings for CUDA 12'
assert cv2.__file__.startswith('$packages') and numpy.__version__.startswith('1.'), 'not the system stack'"
XDG_CACHE_HOME=$work/cache "$work/root/usr/local/bin/earedge" demo --backend tflite --precision int8 --out "$work/demo" | grep 'Saw Amber'
