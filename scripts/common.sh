# shellcheck shell=bash
# Sourced by the other scripts: moves to the checkout and says where things are.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PROFILE=${PROFILE:-release}
TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Holds the servers for tests. It is outside the checkout because, under root, they run as an
# unprivileged user who may not be able to enter that.
STAGES=${WALGATE_STAGES:-/var/tmp/walgate-stage-$UID}
# Where `make install` links the command and its completions. Empty for nowhere.
LINK_PREFIX=${LINK_PREFIX-/usr/local}
# Where each shell looks for the command's completions, under a folder share/.
# shellcheck disable=SC2034 # The scripts that source this use it.
declare -A COMPLETIONS=(
    [bash]=bash-completion/completions/walgate
    [fish]=fish/vendor_completions.d/walgate.fish
    [zsh]=zsh/site-functions/_walgate
)

die() {
    echo "error: $*" >&2
    exit 1
}

crate_version() {
    sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml
}

has() {
    command -v "$1" >/dev/null
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

pg() {
    "${PG_CONFIG:-pg_config}" "$@"
}

# Whether the server comes from Debian's or Ubuntu's packages, or the PostgreSQL project's like them.
is_debian_server() {
    [[ $(pg --bindir) == /usr/lib/postgresql/*/bin ]] && has apt-get
}

pg_major() {
    pg --version | sed 's/^PostgreSQL \([0-9]*\).*/\1/'
}

digest() {
    sha256sum | cut -c1-12
}

# Runs a cargo command against the chosen server's headers.
server_cargo() (
    local command=$1
    shift
    # conda-forge's 18 was built on a glibc that still had xlocale.h.
    if [[ $OSTYPE == linux* ]] && grep -qs '^#define HAVE_XLOCALE_H' "$(pg --includedir-server)/pg_config.h"; then
        export CPATH=${CPATH:+$CPATH:}$PWD/scripts/include
    fi
    PGRX_PG_CONFIG_PATH=$(pg --bindir)/pg_config cargo "$command" \
        --no-default-features --features "pg$(pg_major)" "$@"
)

# Runs a cargo command on the plugin alone.
plugin_cargo() {
    server_cargo "$1" --package walgate --profile "$PROFILE" "${@:2}"
}

built_library() {
    echo "$TARGET_DIR/pg$(pg_major)/$PROFILE/walgate.so"
}

# The folder of the built command and its completions.
built_cli() {
    echo "$TARGET_DIR/command/$PROFILE"
}

has_system_libpq() {
    [[ $(cc -print-file-name=libpq.so) == /* ]]
}

# Makes sure that STAGES exists and that nobody else can put programs in it.
claim_stages() {
    (umask 022 && mkdir -p "$STAGES")
    [[ -O $STAGES && ! -L $STAGES ]] || die "$STAGES belongs to another user; set WALGATE_STAGES to another folder"
}

# The root of this checkout's copy of the server.
stage_root() {
    echo "$STAGES/pg$(pg_major)-$({ pwd; pg --bindir --version; } | digest)"
}

stage_bindir() {
    echo "$(stage_root)$(pg --bindir)"
}

# Points TMPDIR at a new folder. On exit, stops any cluster left in it and removes it.
use_scratch() {
    # Not under the caller's TMPDIR: the server's user must reach it, and a socket's path must be short.
    TMPDIR=$(mktemp -d "${WALGATE_SCRATCH:-/tmp}/walgate.XXXXXX")
    export TMPDIR
    trap remove_scratch EXIT
    chmod 755 "$TMPDIR"
}

remove_scratch() {
    local file pid
    for file in "$TMPDIR"/*/data/postmaster.pid; do
        if [[ -f $file ]] && read -r pid <"$file" && kill -QUIT "$pid" 2>/dev/null; then
            while [[ -f $file ]] && kill -0 "$pid" 2>/dev/null; do sleep 0.1; done
        fi
    done
    rm -rf "$TMPDIR"
}

links_to_walgate() {
    [[ $(readlink "$1") =~ (^|/)walgate\.so$ ]]
}
