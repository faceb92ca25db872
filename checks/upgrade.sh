#!/usr/bin/env bash
# Builds each earlier release from its commit, and tests the upgrade from it to this checkout.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

declare -A RELEASES=([0.1.0]=167ecbd [0.2.0]=6521a4d)

scripts/require.sh compiler headers git:git
scripts/build.sh
released=$TARGET_DIR/released/pg$(pg_major)-$PROFILE
for version in "${!RELEASES[@]}"; do
    folder=$released/$version
    [[ ! -f $folder/walgate.so ]] || continue
    mkdir -p "$folder"
    git archive "${RELEASES[$version]}" | tar -xm -C "$folder"
    # All share the build of their dependencies, and give their libraries the same name.
    (cd "$folder" && CARGO_TARGET_DIR=$TARGET_DIR plugin_cargo build --quiet)
    cp "$TARGET_DIR/${PROFILE/#dev/debug}/libwalgate.so" "$folder/walgate.so"
    cargo clean --quiet --package walgate --profile "$PROFILE"
done

# The tests swap the installed files, so they have a copy of the server to themselves and run in turn.
claim_stages
export WALGATE_STAGES=$STAGES/upgrade WALGATE_RELEASED=$released
scripts/stage.sh
scripts/with-stage.sh cargo test --quiet --package walgate-tests --test upgrade -- --test-threads=1
