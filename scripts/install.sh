#!/usr/bin/env bash
# Installs the built library, the extension's files and the command into the server, under DESTDIR.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

libdir=${DESTDIR:-}$(pg --pkglibdir)
extensions=${DESTDIR:-}$(pg --sharedir)/extension
version=$(crate_version)

# install(1) replaces a file and never writes into it, so a server that has the old one loaded is safe.
install -D -m 755 "$(built_library)" "$libdir/walgate.so"
# They do nothing until a database or role has this folder on its dynamic_library_path.
install -d -m 755 "$libdir/walgate"
for plugin in pgoutput wal2json; do ln -sfn ../walgate.so "$libdir/walgate/$plugin.so"; done
install -D -m 644 sql/walgate.sql "$extensions/walgate--$version.sql"
install -m 644 sql/walgate--*--*.sql "$extensions/"
for script in sql/mesh/*.sql; do
    name=${script##*/}
    while IFS= read -r line; do
        if [[ $line == '\ir '* ]]; then cat "sql/mesh/${line#* }"; else printf '%s\n' "$line"; fi
    done <"$script" | install -m 644 /dev/stdin "$extensions/${name/#walgate_mesh.sql/walgate_mesh--$version.sql}"
done
for control in walgate.control sql/mesh/walgate_mesh.control; do
    sed "s/@CARGO_VERSION@/$version/" "$control" | install -m 644 /dev/stdin "$extensions/${control##*/}"
done
install -D -m 755 "$(built_cli)/walgate" "${DESTDIR:-}$(pg --bindir)/walgate"
install -D -m 644 -t "${DESTDIR:-}$(pg --sharedir)/walgate" "$(built_cli)"/completions/*
echo "installed walgate $version in $libdir"
