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
        [[ -e $root$entry || $entry -ef $1/walgate.so || ${entry##*/} == walgate* ]] || ln -sf "$entry" "$root$entry"
    done
}

copy_server() {
    mkdir -p "$root$bindir" "$root$(pg --pkglibdir)" "$root$(pg --sharedir)/extension"
    for program in postgres initdb pg_ctl pg_config; do
        cp "$bindir/$program" "$root$bindir/"
    done
    link_entries "$bindir"
    link_entries "$(pg --sharedir)/extension"
    link_entries "$(pg --sharedir)"
    # For programs that find libpq and the like through a relative run path.
    link_entries "$prefix/lib"
}

# Conda writes its prefix into the programs, after which they no longer find files relative to
# themselves. A clone gets a prefix of its own.
clone_conda_server() {
    has micromamba || die "copying a server from conda needs micromamba (https://mamba.readthedocs.io)"
    micromamba create --quiet --yes --prefix "$root$prefix" --clone "$prefix" >/dev/null
}

is_private() {
    [[ $("$root$bindir/pg_config" --pkglibdir) -ef $root$(pg --pkglibdir) ]]
}

is_current() {
    [[ -e $root/complete && $("$root$bindir/postgres" --version) == $("$bindir/postgres" --version) ]]
}

bindir=$(pg --bindir)
prefix=$(dirname "$bindir")
if ! is_current || ! is_private; then
    rm -rf "$root"
    mkdir -p "$root$(dirname "$prefix")"
    if [[ -d $prefix/conda-meta ]]; then clone_conda_server; else copy_server; fi
    is_private || die "a copy of the server in $bindir still uses the original's files"
    touch "$root/complete"
fi
# Every time, since plugins and extensions may have been installed after the copy was made.
link_entries "$(pg --pkglibdir)"
link_entries "$(pg --sharedir)/extension"
link_entries "$bindir"

DESTDIR=$root scripts/install.sh
