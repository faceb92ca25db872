#!/usr/bin/env bash
# Makes a private copy of the server and installs walgate into it. The real one is only read.
#
# PostgreSQL finds its libraries and shared files relative to its executable, after following links.
# So the programs are copied, and everything else is linked in the same layout.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

umask 022
scripts/require.sh server
claim_stages
root=$(stage_root)

# Fills the copy of a folder with links to its entries, except for an installed walgate.
link_entries() {
    local entry
    mkdir -p "$root$1"
    for entry in "$1"/*; do
        [[ -e $root$entry || $entry -ef $1/walgate.so ]] || ln -sf "$entry" "$root$entry"
    done
}

bindir=$(pg --bindir)
if [[ ! -e $root/complete ]]; then
    rm -rf "$root"
    mkdir -p "$root$bindir" "$root$(pg --pkglibdir)" "$root$(pg --sharedir)/extension"
    for program in postgres initdb pg_ctl pg_config; do
        cp "$bindir/$program" "$root$bindir/"
    done
    link_entries "$bindir"
    link_entries "$(pg --sharedir)/extension"
    link_entries "$(pg --sharedir)"
    link_entries "$(pg --pkglibdir)"
    # For programs that find libpq and the like through a relative run path.
    link_entries "$(dirname "$bindir")/lib"
    touch "$root/complete"
fi
# Plugins may have been installed since the copy was made.
link_entries "$(pg --pkglibdir)"

DESTDIR=$root scripts/install.sh
