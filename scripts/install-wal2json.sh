#!/usr/bin/env bash
# Makes the installed library answer to the name wal2json too, in the server's folder or WAL2JSON_DIR.
#
# It is a link because the server loads one file once. Two copies would each have their own state.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

libdir=$(pg --pkglibdir)
folder=${WAL2JSON_DIR:-$libdir}
[[ $folder == /* ]] || die "WAL2JSON_DIR is \"$folder\"; dynamic_library_path needs an absolute path"
link=${DESTDIR:-}$folder/wal2json.so

if [[ -e $link || -L $link ]] && ! links_to_walgate "$link"; then
    die "$link is not walgate's, and is left as it is; remove it first, or set WAL2JSON_DIR to another folder"
fi

(umask 022 && mkdir -p "$(dirname "$link")")
if [[ $folder == "$libdir" ]]; then
    ln -sfnv walgate.so "$link"
else
    ln -sfnv "$libdir/walgate.so" "$link"
    echo "to use it, set dynamic_library_path = '$folder:\$libdir' and reload the server"
fi
