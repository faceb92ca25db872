#!/usr/bin/env bash
# Runs a command with WALGATE_BINDIR set to the staged server's programs, and a TMPDIR of its own.
# Afterwards stops any cluster left in that folder and removes it.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

WALGATE_BINDIR=$(stage_bindir)
export WALGATE_BINDIR
[[ -x $WALGATE_BINDIR/postgres ]] || die "this server is not staged; run make stage"
use_scratch

"$@"
