#!/usr/bin/env bash
# Builds the first release from its commit, and tests the upgrade from it to this checkout.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

RELEASED=167ecbd

scripts/require.sh compiler headers git:git
scripts/build.sh
released=$TARGET_DIR/released/pg$(pg_major)-$PROFILE
if [[ ! -f $released/walgate.so ]]; then
    mkdir -p "$released"
    git archive "$RELEASED" | tar -xm -C "$released"
    # The two share the build of their dependencies, and give their libraries the same name.
    (cd "$released" && CARGO_TARGET_DIR=$TARGET_DIR plugin_cargo build --quiet)
    cp "$TARGET_DIR/${PROFILE/#dev/debug}/libwalgate.so" "$released/walgate.so"
    cargo clean --quiet --package walgate --profile "$PROFILE"
fi

# The test swaps the installed files, so it has a copy of the server to itself.
claim_stages
export WALGATE_STAGES=$STAGES/upgrade WALGATE_RELEASED=$released
scripts/stage.sh
scripts/with-stage.sh cargo test --quiet --package walgate-tests --test upgrade
