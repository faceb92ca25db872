#!/usr/bin/env bash
# Checks the format of the Rust code, then lints it, tests included, and every shell script.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

scripts/require.sh compiler headers libpq shellcheck:shellcheck git:git

git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck --external-sources
cargo fmt --all --check
server_cargo clippy --locked --workspace --all-targets -- --deny warnings
server_cargo check --locked
# The fuzzer has a lock file of its own, which a new version of walgate-core outdates.
cargo fetch --locked --manifest-path fuzz/Cargo.toml
