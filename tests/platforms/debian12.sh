#!/usr/bin/env bash
# x86.sh as root in Debian 12, twice; then the unit under its systemd, sandbox on, until it identifies someone.
# shellcheck source=tests/platforms/roots.sh
. "$(dirname "$0")/roots.sh"

make_root bookworm amd64 systemd,systemd-sysv,dbus
run_in_root devices/install/x86.sh
enroll_and_write_clip
run_in_root devices/install/x86.sh # an upgrade keeps the gallery
run_in_root /opt/earedge/bin/python -I -c 'import cv2, numpy
assert numpy.__version__.startswith("1.24.") and cv2.__version__.startswith("4.6."), "not the system stack"'
run_in_root earedge doctor --camera 'videotestsrc is-live=true ! video/x-raw,width=640,height=480'

cat >"$root/etc/earedge/earedge.toml" <<'TOML'
camera = "/srv/door.mp4"
event_log = "/var/lib/earedge/events.jsonl"
admin_token = "0123456789abcdef"
preview_host = "0.0.0.0"
TOML
log=$root/var/lib/earedge/events.jsonl
rm -f "$log"
run_in_root systemctl enable earedge
"${nspawn[@]}" --boot --private-network --console passive &
container=$!
trap 'kill $container; wait $container || true' EXIT
for _ in {1..120}; do
    if grep -qs '"recognized".*"Ada"' "$log"; then
        service=$(pgrep --newest --full 'earedge run --config /etc/earedge')
        grep -q 'NoNewPrivs:.1' "/proc/$service/status" && grep -q 'Seccomp:.2' "/proc/$service/status"
        grep -q ' / ro,' "/proc/$service/mountinfo"
        echo "The service identified Ada, inside its sandbox."
        break
    fi
    sleep 1
done
grep -q '"Ada"' "$log"
