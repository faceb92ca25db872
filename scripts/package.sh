#!/usr/bin/env bash
# Packs the built library and command into target/packages/: a tarball and, for a Debian server, a .deb.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

umask 022
use_scratch
out=$TARGET_DIR/packages
version=$(crate_version)
major=$(pg_major)
root=$TMPDIR/root
library=$root$(pg --pkglibdir)/walgate.so
command=$root$(pg --bindir)/walgate

# Its layout does not depend on where the server is.
make_tarball() {
    local name
    name=walgate-$version-pg$major-$(uname -m)
    install -D -t "$TMPDIR/$name/lib" "$library"
    install -D -t "$TMPDIR/$name/bin" "$command"
    cp -r "$root$(pg --sharedir)/walgate" "$TMPDIR/$name/completions"
    mkdir "$TMPDIR/$name/links"
    cp -a "$root$(pg --pkglibdir)/walgate" "$TMPDIR/$name/links/"
    cp -r "$root$(pg --sharedir)/extension" LICENSE "$TMPDIR/$name/"
    tar -C "$TMPDIR" --owner=0 --group=0 --sort=name -czf "$out/$name.tar.gz" "$name"
    echo "$out/$name.tar.gz"
}

# dpkg-shlibdeps runs only in a source package's folder. The server has the symbols that it misses.
library_dependencies() (
    cd "$TMPDIR"
    install -D /dev/null debian/control
    dpkg-shlibdeps --warnings=0 -O "$library" "$command" | sed 's/^shlibs:Depends=//'
)

# Each major's package has its own command, and the newest major's is the one on the PATH.
write_maintainer_scripts() {
    local path shell followers=
    for shell in bash fish zsh; do
        path=${COMPLETIONS[$shell]/site-functions/vendor-completions}
        install -d "$root/usr/share/${path%/*}"
        followers+=" --slave /usr/share/$path walgate.$shell $(pg --sharedir)/walgate/${path##*/}"
    done
    install -m 755 /dev/stdin "$root/DEBIAN/postinst" <<EOF
#!/bin/sh
set -e
update-alternatives --quiet --install /usr/bin/walgate walgate $(pg --bindir)/walgate $major$followers
EOF
    install -m 755 /dev/stdin "$root/DEBIAN/prerm" <<EOF
#!/bin/sh
set -e
[ "\$1" = upgrade ] || update-alternatives --quiet --remove walgate $(pg --bindir)/walgate
EOF
}

make_deb() {
    local name=postgresql-$major-walgate architecture dependencies deb
    architecture=$(dpkg --print-architecture)
    mkdir "$root/DEBIAN"
    dependencies=$(library_dependencies)
    deb=$out/${name}_$version-1_$architecture.deb
    chmod 644 "$library"
    write_maintainer_scripts
    install -D -m 644 LICENSE "$root/usr/share/doc/$name/copyright"
    install -m 644 /dev/stdin "$root/DEBIAN/control" <<EOF
Package: $name
Source: walgate
Version: $version-1
Architecture: $architecture
Maintainer: ${MAINTAINER:-The walgate project}
Installed-Size: $(du -sk "$root" | cut -f1)
Depends: postgresql-$major, $dependencies
Section: database
Priority: optional
Description: logical decoding output plugin with a gate and an undo, for PostgreSQL $major
 walgate streams row changes as test_decoding text, JSON, wal2json or pgoutput.
 It can delay, hold, filter or skip transactions on their way to the client.
 Its command, walgate, finds an accident in the WAL and undoes it.
EOF
    (cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)
    dpkg-deb --root-owner-group --build "$root" "$deb" >/dev/null
    echo "$deb"
}

mkdir -p "$out"
DESTDIR=$root scripts/install.sh >/dev/null
make_tarball
if is_debian_server; then
    scripts/require.sh dpkg-shlibdeps:dpkg-dev
    make_deb
else
    echo "no .deb: this server is not from Debian's packages"
fi
