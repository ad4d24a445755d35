#!/usr/bin/env bash
# The runtime's tests, or those given, on Python 3.10 with each dependency at its lower bound in pyproject.toml.
# shellcheck source=tests/platforms/common.sh
. "$(dirname "$0")/common.sh"

uv=${UV:-uv}
copy_source
"$uv" venv --quiet --clear --python "$(run_python310 -c 'import sys; print(sys.executable)')" "$work/venv"
bounds=$(python3 - <<'PYTHON'
import re
text = open("pyproject.toml", encoding="utf-8").read().partition("\ndependencies = [")[2].partition("\n]")[0]
print("\n".join(re.sub(r">=([\d.]+)", r"~=\1.0", line) for line in re.findall(r'^    "(.*)",$', text, re.M)))
PYTHON
)
"$uv" pip install --quiet --python "$work/venv" --reinstall-package earedge --requirement - \
    "$work/source" "${test_packages[@]}" <<<"$bounds"
(($#)) || set -- tests/edge/{gallery,enrollment,recognition,media,detection,tracking,liveness,web,test_recognizer.py}
run_runtime_tests "$work/venv/bin/python" "$@"
