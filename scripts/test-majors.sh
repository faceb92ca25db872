#!/usr/bin/env bash
# usage: test-majors.sh [FILTER...]
#
# Runs the suite on each of MAJORS, with the server in SERVERS/pgMAJOR. One that is not there is
# fetched from conda-forge.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

read -ra majors <<<"${MAJORS:-14 16 17 18}"
if [[ -z ${SERVERS:-} ]]; then
    claim_stages
    SERVERS=$STAGES/servers
fi
# conda-forge has no wal2json or pg_repack, and PostGIS is tested on one major.
export SKIP="wal2json::oracle repack:: postgis::${SKIP:+ $SKIP}"

fetch_server() {
    has micromamba || die "$SERVERS/pg$1 has no server, and fetching one needs micromamba (https://mamba.readthedocs.io)"
    echo "fetching PostgreSQL $1 from conda-forge into $SERVERS/pg$1"
    (umask 022 && micromamba create --quiet --yes --prefix "$SERVERS/pg$1" --override-channels -c conda-forge "postgresql=$1")
}

failed=()
running=

finish_running() {
    [[ -z $running ]] || wait "$suite_pid" || failed+=("$running")
    running=
}

# A suite that is running is seen to its end, even if the next build fails.
trap finish_running EXIT

scripts/require.sh compiler
scripts/test.sh build
# The suite mostly waits, so the next major is built while it runs.
for major in "${majors[@]}"; do
    export PG_CONFIG=$SERVERS/pg$major/bin/pg_config
    [[ -x $PG_CONFIG ]] || fetch_server "$major"
    CARGO_TERM_QUIET=true scripts/build.sh
    scripts/stage.sh
    finish_running
    env --default-signal=INT scripts/test.sh run --quiet "$@" &
    suite_pid=$! running=$major
done
finish_running

((${#failed[@]} == 0)) || die "the suite failed on PostgreSQL ${failed[*]}"
echo "the suite passed on PostgreSQL ${majors[*]}"
