#!/usr/bin/env bash
# inside.sh COMMAND: makes new namespaces fit for a kubelet, and runs the command there. run.sh calls it.
set -euo pipefail
(($$ == 1)) || { echo "This is only for run.sh's namespaces." >&2; exit 1; }
busybox=${XDG_CACHE_HOME:-$HOME/.cache}/partita/containerd/bin/busybox

"$busybox" ip link set lo up
# The kubelet refuses 127.0.0.1 as the node's address.
"$busybox" ip address add 192.0.2.1/32 dev lo
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done

# The kubelet wants these of the whole machine. It is shown files, and the machine keeps its own.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run)
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

# No exec: as process 1, this shell reaps containerd's shims.
PARTITA_OWN_NAMESPACES=1 "$@"
exit
