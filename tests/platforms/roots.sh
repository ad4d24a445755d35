# shellcheck shell=bash
# A real Debian root under systemd-nspawn, in which an installer runs as root.
# shellcheck source=tests/platforms/common.sh
. "$(dirname "$0")/common.sh"
require_packages debootstrap systemd-container
[[ $EUID == 0 ]] || { echo "error: this check needs root" >&2; exit 1; }
root=$work/root
nspawn=(systemd-nspawn --quiet --register=no --keep-unit --directory "$root" --bind-ro "$work/source:/source"
    --bind-ro /etc/ssl/certs/ca-certificates.crt:/host-ca.crt --bind-ro /etc/hosts --setenv PIP_CERT=/host-ca.crt
    --setenv PIP_NO_COMPILE=1)

run_in_root() { "${nspawn[@]}" --console pipe --chdir /source "$@"; }

# make_root SUITE ARCHITECTURE [PACKAGES]
make_root() {
    copy_source
    [[ -e $work/bootstrapped ]] && return
    rm -rf "$root"
    debootstrap --variant minbase --arch "$2" --include "python3,${3:-passwd}" "$1" "$root" >"$work/debootstrap.log"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/quick"
    touch "$work/bootstrapped"
}

# Enrolls one person as the service's user, and writes a clip of that person.
enroll_and_write_clip() {
    run_in_root /opt/earedge/bin/python -I -c '
import cv2
from pathlib import Path
from earedge.datasets.synthetic2d.samples import generate_portrait
from earedge.media.video_writer import VideoWriter
cv2.imwrite("/srv/ada.jpg", generate_portrait(1).image_bgr)
with VideoWriter(Path("/srv/door.mp4"), 5) as clip:
    for _ in range(10):
        clip.write(generate_portrait(1, 9).image_bgr)'
    run_in_root earedge enroll Ada /srv/ada.jpg
}
