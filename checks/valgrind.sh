#!/usr/bin/env bash
# usage: with-stage.sh valgrind.sh [FILTER...]
# A report goes to the server's log, where the harness finds its marker and fails the test.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

scripts/require.sh valgrind:valgrind
suppressions=$(pg --sharedir)/valgrind.supp
if [[ -f $suppressions ]]; then
    detail=--suppressions=$suppressions
else
    echo "not a debug server: valgrind sees neither inside its memory contexts nor unset values"
    detail=--undef-value-errors=no
fi

# In TMPDIR, which the server's user can reach. Each new backend translates its code afresh, and
# each palloc would take a stack trace, so the options make those two cheap.
export WALGATE_SERVER_WRAPPER=$TMPDIR/valgrind
install -m 755 /dev/stdin "$WALGATE_SERVER_WRAPPER" <<WRAPPER
#!/bin/sh
TMPDIR=/tmp exec valgrind --quiet --leak-check=no --vgdb=no --read-inline-info=no --keep-stacktraces=none \
    --vex-guest-chase=no --vex-iropt-level=1 \
    --num-callers=20 --error-markers=VALGRINDERROR,END "$detail" "\$@"
WRAPPER

export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(nproc)} WALGATE_PATIENCE=${WALGATE_PATIENCE:-1200}
# These measure or limit the memory of a process, which would be that of valgrind.
SKIP="faults::leaks too_large_for_memory ${SKIP:-}" scripts/test.sh run "$@"
