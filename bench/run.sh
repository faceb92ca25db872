#!/usr/bin/env bash
# usage: run.sh setup | build | run [SECTION...]

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

step=$1
shift

case $step in
setup)
    # Elsewhere wal2json cannot be installed from here, and the benchmark goes on without it.
    scripts/require.sh compiler headers server
    if is_debian_server; then scripts/require.sh wal2json; fi
    ;;
build)
    umask 022
    for library in floor usage; do
        "${CC:-cc}" -O2 -Wall -shared -fPIC -D_GNU_SOURCE -I"$(pg --includedir-server)" \
            -idirafter scripts/include "bench/$library.c" -o "$(stage_root)$(pg --pkglibdir)/bench_$library.so"
    done
    # The driver is the client whose latency is measured. Its dependencies are not on that path.
    cargo build --quiet --package walgate-tests --bin bench --config profile.dev.package.walgate-tests.opt-level=2
    ;;
run)
    exec scripts/with-stage.sh "$TARGET_DIR/debug/bench" "$@"
    ;;
*)
    die "unknown step \"$step\""
    ;;
esac
