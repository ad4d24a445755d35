#!/bin/sh
# The `earedge` command, with the service's settings. The caller's variables take precedence.
user='@USER@'
if [ "$(id -u)" = 0 ] && [ "$user" != root ]; then
    # The service could not read a gallery or a bundle that root has created.
    exec runuser -u "$user" -- "$0" "$@"
fi
caller_exports=$(export -p)
set -a
# shellcheck source=/dev/null
. '@ROOT@/etc/earedge/environment'
set +a
eval "$caller_exports"
exec '@ROOT@/opt/earedge/bin/earedge' "$@"
