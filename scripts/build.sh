#!/usr/bin/env bash
# Builds the command, and the library into target/pgMAJOR/PROFILE/.
#
# All majors share Cargo's build of the dependencies, but Cargo keeps only the last library. So each
# is kept here with a digest of its inputs: switching servers, or `sudo make install`, runs no Cargo.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

[[ $PROFILE == release || $PROFILE == dev ]] || die "PROFILE is \"$PROFILE\"; it takes release or dev"
scripts/require.sh headers
scripts/build-cli.sh

library=$(built_library)
inputs=$({
    pg --bindir --version
    echo "${RUSTFLAGS:-}"
    find Cargo.toml Cargo.lock walgate.control .cargo core sql src -type f -exec sha256sum {} + | LC_ALL=C sort
} | digest)
[[ -f $library && -f $library.inputs && $(<"$library.inputs") == "$inputs" ]] && exit

scripts/require.sh compiler
plugin_cargo build
install -D "$TARGET_DIR/${PROFILE/#dev/debug}/libwalgate.so" "$library"
echo "$inputs" >"$library.inputs"
