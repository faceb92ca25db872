#!/usr/bin/env bash
# Installs walgate into the machine's own Debian server in each way that a user can, streams a change,
# and removes it again. Needs root.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

checkout=$PWD
libdir=$(pg --pkglibdir)
extensions=$(pg --sharedir)/extension
package=postgresql-$(pg_major)-walgate

assert_absent() {
    if compgen -G "$libdir/walgate*" || compgen -G "$extensions/walgate*" || compgen -G "$(pg --bindir)/walgate" ||
        compgen -G "$(pg --sharedir)/walgate" || [[ -L /usr/bin/walgate || -L $LINK_PREFIX/bin/walgate ]]; then
        die "$1"
    fi
}

remove_all() {
    if dpkg --status "$package" &>/dev/null; then dpkg --purge "$package"; fi
    "$checkout/scripts/uninstall.sh"
}

check_removal() {
    "$checkout/scripts/check-installed.sh"
    "$@"
    assert_absent "$* left these files behind"
}

check_deb() {
    dpkg --install "${package}_"*.deb
    /usr/bin/walgate --version
    [[ -s /usr/share/${COMPLETIONS[bash]} ]] || die "the package has no completions"
    check_removal dpkg --purge "$package"
}

check_tarball() {
    tar -xzf walgate-*.tar.gz
    install -m 755 walgate-*/lib/* "$libdir"
    install -m 755 walgate-*/bin/* "$(pg --bindir)"
    cp -a walgate-*/links/* "$libdir"
    install -m 644 walgate-*/extension/* "$extensions"
    check_removal make -s -C "$checkout" uninstall
}

# The clone reuses the compiled dependencies, but not the checkout's library.
check_clone() {
    git clone --quiet "file://$checkout" clone
    rm "$(built_library)"
    CARGO_TARGET_DIR=$TARGET_DIR make -s -C clone install
    "$LINK_PREFIX/bin/walgate" --version
    check_removal make -s -C clone uninstall
}

check_wal2json_link() {
    local root=$PWD/root link=$PWD/root$libdir/wal2json.so
    local make=(make -s -C "$checkout" DESTDIR="$root")
    install -D /dev/stdin "$link" <<<real
    ! "${make[@]}" install-wal2json || die "install-wal2json accepted a folder that has the real one"
    "${make[@]}" install-wal2json WAL2JSON_DIR=/opt/walgate
    [[ $(readlink "$root/opt/walgate/wal2json.so") == "$libdir/walgate.so" ]] || die "no link in WAL2JSON_DIR"
    "${make[@]}" uninstall WAL2JSON_DIR=/opt/walgate
    [[ $(<"$link") == real ]] || die "the real wal2json was changed"
    rm "$link"
    "${make[@]}" install-wal2json
    [[ $link -ef $root$libdir/walgate.so ]] || die "wal2json.so is not the same file as walgate.so"
    "${make[@]}" uninstall
    [[ -z $(find "$root" ! -type d) ]] || die "uninstall left files behind"
}

assert_absent "walgate is installed in this server, and these checks would remove it"
rm -rf "$TARGET_DIR/packages"
make -s package
use_scratch
trap 'remove_all; remove_scratch' EXIT
cp "$TARGET_DIR"/packages/* "$TMPDIR"
cd "$TMPDIR"

for check in deb tarball wal2json_link clone; do
    echo "-- $check"
    "check_$check"
done
