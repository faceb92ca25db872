#!/usr/bin/env bash
# usage: require.sh NEED...
#
# Installs what is missing with apt-get, saying so first. Where that cannot be done, names it.
#
#   compiler         Rust, a C compiler and libclang
#   headers          the server's pg_config and headers
#   libpq            the system's libpq, or the server's, for the command to link to
#   server           the server's programs and test_decoding
#   wal2json         the real wal2json, which tests compare with
#   repack           the real pg_repack
#   postgis          the real PostGIS
#   catcheck         pg_catcheck, if the server is 15
#   locales          the definitions that localedef compiles
#   PROGRAM:PACKAGE  any program, and the Debian package that has it

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

missing=()
packages=()

# Runs a check, and notes what is missing if it fails. With no package, it cannot be installed.
need() {
    local what=$1 package=$2
    "${@:3}" &>/dev/null && return
    missing+=("$what")
    packages+=("$package")
}

# As need, for a part of the server. NN in the package's name stands for the major version.
need_of_server() {
    local package=$2
    if has_pg_config && ! is_debian_server; then package=; fi
    need "$1" "$package" "${@:3}"
}

has_pg_config() {
    pg --version &>/dev/null
}

server_has() {
    local folder file
    folder=$(pg "$1") || return
    for file in "${@:2}"; do
        [[ -e $folder/$file && ! $folder/$file -ef $folder/walgate.so ]] || return
    done
}

has_server() {
    server_has --bindir postgres initdb pg_ctl psql pg_recvlogical && server_has --pkglibdir test_decoding.so
}

has_libpq() {
    has_system_libpq || server_has --libdir libpq.so
}

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib*/libclang.so*' || compgen -G '/usr/lib/llvm*/lib*/libclang.so'
}

# The chosen server's or, on a machine with none, the distribution's own.
wanted_major() {
    if has_pg_config; then
        pg_major
    else
        LC_ALL=C apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p'
    fi
}

give_up() {
    printf 'missing: %s\n' "${missing[@]}" >&2
    die "$1"
}

# The second option keeps the newest headers from bringing along the newest server, which is built
# from the same source.
INSTALL=(apt-get install -qq --no-install-recommends --no-upgrade --no-remove
    -o APT::Get::Upgrade-By-Source-Package=false)

would_upgrade_server() {
    local plan
    plan=$(LC_ALL=C "${INSTALL[@]}" --simulate "$@" 2>/dev/null) || true
    grep -qE '^Inst postgresql-(common|[0-9]+) \[' <<<"$plan"
}

# An extension's newest build may need a newer server than the installed one, where an older does not.
fitting_version() {
    local version
    if [[ $1 == postgresql-* ]] && would_upgrade_server "$1"; then
        for version in $(apt-cache madison "$1" | cut -d '|' -f 2); do
            if ! would_upgrade_server "$1=$version"; then
                echo "$1=$version"
                return
            fi
        done
    fi
    echo "$1"
}

install_packages() {
    local package chosen=()
    for package in "${packages[@]}"; do
        if [[ -z $package ]] || ! has apt-get; then give_up "install what is missing, and try again"; fi
    done
    ((EUID == 0)) || has sudo || give_up "there is no sudo; as root, run $PWD/scripts/require.sh $*"

    printf 'missing: %s\n' "${missing[@]}"
    echo "installing with apt-get, as root"
    as_root apt-get update -qq || echo "going on with the package lists that there are"
    for package in "${packages[@]/NN/$(wanted_major)}"; do chosen+=("$(fitting_version "$package")"); done
    local install=("${INSTALL[@]}" "${chosen[@]}")
    echo "${install[*]}"
    if would_upgrade_server "${chosen[@]}"; then
        die "that would upgrade PostgreSQL, which restarts its clusters; run it yourself when that suits you"
    fi
    # needrestart would restart a running server whose libraries were upgraded on the way.
    as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "${install[@]}" -o Dpkg::Use-Pty=0
}

if [[ -n ${PG_CONFIG:-} ]] && ! has_pg_config; then
    die "PG_CONFIG is \"$PG_CONFIG\", which is not a pg_config that runs"
fi
if has_pg_config && ! grep -q "^pg$(pg_major) = " Cargo.toml; then
    die "$(pg --version) is not supported; set PG_CONFIG to the pg_config of 14 to 18"
fi

for name in "$@"; do
    case $name in
    compiler)
        need "cargo, from https://rustup.rs (under sudo: first run make as yourself)" "" has cargo
        need "rustfmt (rustup component add rustfmt)" "" rustfmt --version
        need "a C compiler" build-essential has cc
        need "libclang (or set LIBCLANG_PATH)" libclang-dev has_libclang
        ;;
    headers)
        need_of_server "PostgreSQL's pg_config and server headers" postgresql-server-dev-NN \
            server_has --includedir-server postgres.h
        ;;
    libpq)
        need "libpq, with its development files" libpq-dev has_libpq
        ;;
    server)
        need_of_server "the PostgreSQL server, its clients and test_decoding" postgresql-NN has_server
        ;;
    wal2json)
        need_of_server "wal2json for this server (or leave its tests out: SKIP=wal2json::oracle)" \
            postgresql-NN-wal2json server_has --pkglibdir wal2json.so
        ;;
    repack)
        need_of_server "pg_repack for this server (or leave its tests out: SKIP=repack::)" \
            postgresql-NN-repack server_has --bindir pg_repack
        ;;
    postgis)
        need_of_server "PostGIS for this server (or leave its tests out: SKIP=postgis::)" \
            postgresql-NN-postgis-3 server_has --sharedir extension/postgis.control
        ;;
    catcheck)
        if [[ $(wanted_major) == 15 ]]; then
            need_of_server "pg_catcheck for this server (or leave its tests out: SKIP=generated::drops)" \
                postgresql-NN-pg-catcheck server_has --bindir pg_catcheck
        fi
        ;;
    locales)
        need "the locale definitions of the C library" locales test -e /usr/share/i18n/locales/ja_JP
        ;;
    *:*)
        need "${name%:*}" "${name#*:}" has "${name%:*}"
        ;;
    *)
        die "unknown need \"$name\""
        ;;
    esac
done

((${#missing[@]} == 0)) || install_packages "$@"
