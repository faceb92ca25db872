#!/usr/bin/env bash
# usage: build-server.sh SOURCE
# Builds PostgreSQL with assertions, and with its memory contexts visible to valgrind.

[[ -x ${1:-}/configure ]] || { echo "error: set SOURCE to a PostgreSQL source folder" >&2 && exit 1; }
source_dir=$(realpath "$1")

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

scripts/require.sh xml2-config:libxml2-dev valgrind:valgrind
umask 022
claim_stages
prefix=$STAGES/debug-$(basename "$source_dir")
mkdir -p "$prefix/build"
cd "$prefix/build"
# PostgreSQL's makefiles take themselves for a sub-make of their own under these, and read PROFILE.
unset MAKEFLAGS MAKELEVEL PROFILE DESTDIR

[[ -f config.status ]] || "$source_dir/configure" --quiet --prefix="$prefix" --enable-cassert --with-libxml \
    --without-readline --without-zlib --without-icu CFLAGS="${CFLAGS:--O1 -g1}" CPPFLAGS=-DUSE_VALGRIND
make --silent --jobs="$(nproc)"
for folder in . contrib/{test_decoding,citext,ltree}; do
    make --silent -C "$folder" install
done
cp "$source_dir/src/tools/valgrind.supp" "$("$prefix/bin/pg_config" --sharedir)"
echo "built; use it with PG_CONFIG=$prefix/bin/pg_config"
