#!/usr/bin/env bash
# Installs Kubernetes, and runs these tests in namespaces that end with them. usage: run.sh [PYTEST ARGUMENTS]
set -euo pipefail
cd "$(dirname "$0")"
./install.sh
((EUID == 0)) || as_root=(sudo env "XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}" PYTHONDONTWRITEBYTECODE=1)
exec "${as_root[@]}" unshare --net --mount --pid --uts --ipc --fork --kill-child --mount-proc \
    ./inside.sh ../../.venv/bin/python -m pytest "$@"
