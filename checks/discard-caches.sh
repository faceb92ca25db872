#!/usr/bin/env bash
# usage: discard-caches.sh [FILTER...]
# Runs the suite on a server that flushes its catalog caches at every chance.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

[[ $(pg --configure) == *--enable-cassert* ]] ||
    die "this server has no assertions; build one with make debug-server, and set PG_CONFIG"
WALGATE_SETTINGS=debug_discard_caches=1 WALGATE_PATIENCE=${WALGATE_PATIENCE:-1200} scripts/test.sh run "$@"
