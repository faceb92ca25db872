#!/usr/bin/env bash
# Removes what install.sh, link-cli.sh and install-wal2json.sh have installed, under DESTDIR.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

libdir=${DESTDIR:-}$(pg --pkglibdir)
extensions=${DESTDIR:-}$(pg --sharedir)/extension

for link in "$libdir"/walgate/{pgoutput,wal2json}.so "$libdir/wal2json.so" ${WAL2JSON_DIR:+"${DESTDIR:-}$WAL2JSON_DIR/wal2json.so"}; do
    if links_to_walgate "$link"; then rm -v "$link"; fi
done
[[ ! -d $libdir/walgate ]] || rmdir --ignore-fail-on-non-empty "$libdir/walgate"
rm -fv "$libdir/walgate.so" "$extensions"/walgate{,_mesh}{.control,--*.sql}

# The links may lead to another major's command by now.
for path in bin/walgate "${COMPLETIONS[@]/#/share/}"; do
    link=${DESTDIR:-}$LINK_PREFIX/$path
    case $(readlink "$link") in "$(pg --bindir)/walgate" | "$(pg --sharedir)/walgate/"*) rm -v "$link" ;; esac
done
completions=${DESTDIR:-}$(pg --sharedir)/walgate
for path in "${COMPLETIONS[@]}"; do rm -fv "$completions/${path##*/}"; done
[[ ! -d $completions ]] || rmdir --ignore-fail-on-non-empty "$completions"
rm -fv "${DESTDIR:-}$(pg --bindir)/walgate"
