#!/usr/bin/env bash
# Builds the walgate command and its completions into target/command/PROFILE/. One build serves every major.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

out=$(built_cli)
inputs=$({
    echo "${RUSTFLAGS:-}"
    find Cargo.toml Cargo.lock .cargo cli -type f -exec sha256sum {} + | LC_ALL=C sort
} | digest)
[[ -f $out/walgate && -f $out/inputs && $(<"$out/inputs") == "$inputs" ]] && exit

scripts/require.sh compiler libpq
profile=${PROFILE/#release/cli}
link=()
if ! has_system_libpq; then
    PQ_LIB_DIR=$(pg --libdir)
    export PQ_LIB_DIR
    link=(-C "link-arg=-Wl,-rpath,$PQ_LIB_DIR")
fi
cargo rustc --package walgate-cli --profile "$profile" -- "${link[@]}"
install -D "$TARGET_DIR/${profile/#dev/debug}/walgate" "$out/walgate"
mkdir -p "$out/completions"
for shell in "${!COMPLETIONS[@]}"; do
    "$out/walgate" completions "$shell" >"$out/completions/${COMPLETIONS[$shell]##*/}"
done
echo "$inputs" >"$out/inputs"
