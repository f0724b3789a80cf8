#!/usr/bin/env bash
# Installs OpenStack, starts the stack, runs these tests and stops it. usage: run.sh [PYTEST ARGUMENTS]
# With PARTITA_STACK, it runs them on the stack that is up in that folder.
set -euo pipefail
cd "$(dirname "$0")"
checkout=$(realpath ../..)
python=$checkout/.venv/bin/python
uv=$checkout/.tools/bin/uv
venv=${XDG_CACHE_HOME:-$HOME/.cache}/partita/openstack

install() {
    if ! [[ -x /usr/lib/rabbitmq/bin/rabbitmq-server && -x /usr/sbin/mariadbd ]] || ! "$checkout/.ci/postgres" found; then
        ((EUID == 0)) || sudo=sudo
        ${sudo:-} apt-get update -qq
        ${sudo:-} env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
            rabbitmq-server mariadb-server postgresql >/dev/null
    fi
    [[ -x $venv/bin/python ]] || "$uv" venv --quiet --no-project --python "$python" "$venv"
    "$uv" pip install --quiet --python "$venv/bin/python" --compile-bytecode -r requirements.txt
}

if [[ -z ${PARTITA_STACK:-} ]]; then
    install
    PARTITA_STACK=$(mktemp -d)
    export PARTITA_STACK
    finish() {
        local status=$?
        "$python" -m stack down "$PARTITA_STACK"
        if ((status)); then echo "OpenStack's logs are in $PARTITA_STACK" >&2; else rm -rf "$PARTITA_STACK"; fi
    }
    trap finish EXIT
    "$python" -m stack up "$PARTITA_STACK"
fi
"$python" -m pytest "$@"
