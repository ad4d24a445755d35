#!/usr/bin/env bash
# raspberry-pi.sh as root in Debian 13 for arm64, as in Pi OS Trixie, under qemu-user as a Pi 4's Cortex-A72.
# shellcheck source=tests/platforms/roots.sh
. "$(dirname "$0")/roots.sh"
require_packages qemu-user-static

binfmt=/proc/sys/fs/binfmt_misc
if [[ ! -e $binfmt/qemu-aarch64 ]]; then
    mountpoint -q $binfmt || mount -t binfmt_misc none $binfmt
    cat /usr/lib/binfmt.d/qemu-aarch64.conf >$binfmt/register
    trap 'echo -1 >$binfmt/qemu-aarch64' EXIT
fi
make_root trixie arm64

# LiteRT reads this, and crashes on an x86 one. qemu looks for a path below its prefix first.
mkdir -p "$root/emulated/proc"
for ((core = 0; core < $(getconf _NPROCESSORS_CONF); core++)); do
    printf '%s\t: %s\n' processor "$core" Features 'fp asimd evtstrm crc32 cpuid' 'CPU implementer' 0x41 \
        'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd08 'CPU revision' 3
    echo
done >"$root/emulated/proc/cpuinfo"
nspawn+=(--setenv QEMU_CPU=cortex-a72 --setenv QEMU_LD_PREFIX=/emulated --setenv EAREDGE_BACKEND=tflite
    --setenv EAREDGE_PRECISION=int8)

run_in_root devices/install/raspberry-pi.sh
run_in_root /opt/earedge/bin/python -I -c 'import cv2, numpy, platform
assert (platform.machine(), numpy.__version__[:4], cv2.__version__[:5]) == ("aarch64", "2.2.", "4.10."), "not the system stack"'
enroll_and_write_clip
run_in_root earedge run /srv/door.mp4 | grep 'recognized Ada'
run_in_root earedge run /srv/ada.jpg --backend onnxruntime | grep ': Ada'
run_in_root earedge run /srv/ada.jpg --backend openvino --precision fp32 | grep ': Ada'
