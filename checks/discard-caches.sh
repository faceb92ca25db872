#!/usr/bin/env bash
# usage: discard-caches.sh [FILTER...]
# Runs the suite on a server that flushes its catalog caches at every chance while it decodes.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

[[ $(pg --configure) == *--enable-cassert* ]] ||
    die "this server has no assertions; build one with make debug-server, and set PG_CONFIG"

library=$(stage_root)$(pg --pkglibdir)/check_discard.so
[[ $library -nt checks/discard.c ]] ||
    (umask 022 && "${CC:-cc}" -Wall -shared -fPIC -D_GNU_SOURCE -I"$(pg --includedir-server)" checks/discard.c -o "$library")

export RUST_TEST_THREADS=${RUST_TEST_THREADS:-$(nproc)} WALGATE_PATIENCE=${WALGATE_PATIENCE:-1200}
# These need a walsender of ordinary speed: to fill a batch in a millisecond, or to beat a timeout.
SKIP="share_a_send does_not_time_the_client_out lags_through_timeouts ${SKIP:-}"
# This compares two long readings of pgoutput, which describes its tables again after each flush.
export SKIP="a_spilled_transaction_is_counted_whole $SKIP"
WALGATE_SETTINGS='shared_preload_libraries=check_discard wal_sender_timeout=1h' scripts/test.sh run "$@"
