#!/usr/bin/env bash
# Fetches the cluster's programs into the cache, once. Nothing is installed on the machine itself.
set -euo pipefail
cache=${XDG_CACHE_HOME:-$HOME/.cache}/partita

# benchmarks/peers uses the same folder.
kubernetes() {
    command -v micromamba >/dev/null || { echo "The Kubernetes run needs micromamba." >&2; exit 1; }
    micromamba create -y -p "$1" --override-channels -c conda-forge kubernetes-server=1.34 etcd
}

# Debian 12's containerd 1.6 has no CDI, so that one comes from Debian 13. The apt state is private.
runtime() {
    local work=$1/apt uri release deb
    uri=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' 'Component: main' | sed -n 1p)
    [[ -n $uri ]] || { echo "The Kubernetes run needs Debian 12." >&2; exit 1; }
    mkdir -p "$work"/{lists/partial,none}
    for release in bookworm trixie; do
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $uri $release main"
    done >"$work/sources.list"
    local apt=(-qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts="$work/none" -o Acquire::Retries=3
        -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)")
    apt-get "${apt[@]}" update
    (cd "$work" && apt-get "${apt[@]}" download {runc,busybox-static,libseccomp2}/bookworm containerd/trixie)
    for deb in "$work"/*.deb; do dpkg -x "$deb" "$1"; done
    rm -rf "$work"
}

once() {
    [[ ! -e $2/installed ]] || return 0
    rm -rf "$2"
    "$1" "$2" >&2
    touch "$2/installed"
}

once kubernetes "$cache/peers/kubernetes"
once runtime "$cache/containerd"
