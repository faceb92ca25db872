#!/usr/bin/env bash
# usage: run.sh build | run [SECTION...]

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

step=$1
shift

case $step in
build)
    umask 022
    read -ra flags <<<"$(pg --cppflags)"
    for library in floor usage; do
        "${CC:-cc}" -O2 -Wall -shared -fPIC "${flags[@]}" -I"$(pg --includedir-server)" \
            "bench/$library.c" -o "$(stage_root)$(pg --pkglibdir)/bench_$library.so"
    done
    # The driver only starts programs and waits for them, so it needs no optimisation.
    cargo build --quiet --package walgate-tests --bin bench
    ;;
run)
    exec scripts/with-stage.sh "$TARGET_DIR/debug/bench" "$@"
    ;;
*)
    die "unknown step \"$step\""
    ;;
esac
