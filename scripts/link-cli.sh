#!/usr/bin/env bash
# Puts the installed walgate command on the PATH, by links under LINK_PREFIX. The server's own folder seldom is.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

root=${DESTDIR:-}$LINK_PREFIX

# Fails rather than replace a file that is not a link.
link() {
    [[ -L $root/$2 || ! -e $root/$2 ]] && (umask 022 && mkdir -p "$(dirname "$root/$2")") && ln -sfn "$1" "$root/$2"
} 2>/dev/null

if [[ -n $LINK_PREFIX && ! $root/bin -ef ${DESTDIR:-}$(pg --bindir) ]] && link "$(pg --bindir)/walgate" bin/walgate; then
    for path in "${COMPLETIONS[@]}"; do
        link "$(pg --sharedir)/walgate/${path##*/}" "share/$path" || echo "could not link $root/share/$path"
    done
    echo "the command is $root/bin/walgate"
else
    echo "the command is ${DESTDIR:-}$(pg --bindir)/walgate"
fi
