#!/usr/bin/env bash
# usage: test.sh unit [FILTER...] | build | run [FILTER...]

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

suite=$TARGET_DIR/suite
step=$1
shift

case $step in
unit)
    # Unoptimised whatever the library is, which spares a second optimised build of it.
    server_cargo test --package walgate --package walgate-core --lib -- --quiet "$@"
    ;;
build)
    # The suite does not link to the server, so one build serves every major.
    executable=$(cargo test --package walgate-tests --test suite --no-run --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\/suite-[^"]*\)".*/\1/p')
    ln -sf "$executable" "$suite"
    ;;
run)
    [[ -x $suite ]] || die "the suite is not built; run make test-build"
    pg --version
    # The tests mostly wait, so there are more threads than cores.
    export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(($(nproc) + 3))}
    read -ra left_out <<<"${SKIP:-}"
    [[ -z ${SKIP:-} ]] || echo "leaving out, as asked: $SKIP"
    # A test named since_NN is of a feature that PostgreSQL NN brought.
    for major in $(seq $(($(pg_major) + 1)) 18); do left_out+=("since_${major}_"); done
    # One named until_NN needs a program that knows no later major.
    for major in $(seq 14 $(($(pg_major) - 1))); do left_out+=("until_${major}_"); done
    exec scripts/with-stage.sh "$suite" "${left_out[@]/#/--skip=}" "$@"
    ;;
*)
    die "unknown step \"$step\""
    ;;
esac
