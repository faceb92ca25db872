#!/usr/bin/env bash
# Runs a command with WALGATE_BINDIR set to the staged server's programs, and a TMPDIR of its own.
# Afterwards stops any cluster left in that folder and removes it.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

WALGATE_BINDIR=$(stage_bindir)
[[ -x $WALGATE_BINDIR/postgres ]] || die "this server is not staged; run make stage"
# Not under the caller's TMPDIR: the server's user must reach it, and a socket's path must be short.
TMPDIR=$(mktemp -d /tmp/walgate.XXXXXX)
chmod 755 "$TMPDIR"
export WALGATE_BINDIR TMPDIR

clean_up() {
    local file pid
    for file in "$TMPDIR"/*/data/postmaster.pid; do
        [[ -f $file ]] && read -r pid <"$file" && kill -QUIT "$pid" 2>/dev/null || continue
        while [[ -f $file ]] && kill -0 "$pid" 2>/dev/null; do sleep 0.1; done
    done
    rm -rf "$TMPDIR"
}
trap clean_up EXIT

"$@"
