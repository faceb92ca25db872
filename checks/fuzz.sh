#!/usr/bin/env bash
# usage: fuzz.sh SECONDS
# Runs libFuzzer on stable Rust: these are the flags that cargo-fuzz passes without a sanitizer.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

scripts/require.sh c++:g++
home=$TARGET_DIR/fuzz
host=$(rustc --print host-tuple)
# With a target named, the flags do not reach build scripts, which are not linked with libFuzzer.
RUSTFLAGS=$(echo -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}) \
    cargo build --manifest-path fuzz/Cargo.toml --locked --target-dir "$home" --target "$host"

corpus=$home/corpus
seeds=$PWD/fuzz/seeds
mkdir -p "$corpus" "$home/pg_replslot/slot"
# The stored-state code looks for its slot under the working directory, as in a server.
cd "$home"
"$host/debug/walgate-fuzz" -max_total_time="$1" -timeout=10 -verbosity=0 -print_funcs=0 -print_final_stats=1 "$corpus" "$seeds"
