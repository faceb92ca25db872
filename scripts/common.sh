# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout and says where things are.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PROFILE=${PROFILE:-release}
TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}

die() {
    echo "error: $*" >&2
    exit 1
}

crate_version() {
    sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml
}

pg() {
    "${PG_CONFIG:-pg_config}" "$@"
}

pg_major() {
    pg --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'
}

digest() {
    sha256sum | cut -c1-12
}

# Runs a cargo command on the plugin, for the chosen server.
plugin_cargo() {
    local command=$1
    shift
    PGRX_PG_CONFIG_PATH=$(pg --bindir)/pg_config cargo "$command" --package walgate \
        --profile "$PROFILE" --no-default-features --features "pg$(pg_major)" "$@"
}

built_library() {
    echo "$TARGET_DIR/pg$(pg_major)/$PROFILE/walgate.so"
}

# The root of this checkout's copy of the server. It is outside the checkout because, under root,
# the server runs as an unprivileged user who may not be able to enter that.
stage_root() {
    echo "${WALGATE_STAGES:-/var/tmp/walgate-stage-$UID}/pg$(pg_major)-$({ pwd; pg --bindir --version; } | digest)"
}

stage_bindir() {
    echo "$(stage_root)$(pg --bindir)"
}
