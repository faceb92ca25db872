#!/usr/bin/env bash
# Removes what install.sh and install-wal2json.sh put in the server, under DESTDIR.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

libdir=${DESTDIR:-}$(pg --pkglibdir)
extensions=${DESTDIR:-}$(pg --sharedir)/extension

for link in "$libdir"/walgate/{pgoutput,wal2json}.so "$libdir/wal2json.so" ${WAL2JSON_DIR:+"${DESTDIR:-}$WAL2JSON_DIR/wal2json.so"}; do
    if links_to_walgate "$link"; then rm -v "$link"; fi
done
[[ ! -d $libdir/walgate ]] || rmdir --ignore-fail-on-non-empty "$libdir/walgate"
rm -fv "$libdir/walgate.so" "$extensions"/walgate{,_mesh}{.control,--*.sql}
