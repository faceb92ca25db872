# shellcheck shell=bash
# Sourced after common.sh: one throwaway cluster, for scripts.

# The server refuses to run as root.
as_server() (
    cd / || exit
    if ((EUID == 0)); then exec setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"; fi
    exec "$@"
)

# Starts a cluster with the programs in a folder, and points PATH and libpq at it and nothing else.
# It listens only on a socket that no other user can reach, and lasts until the script exits.
start_cluster() {
    local home
    PATH=$1:$PATH
    unset "${!PG@}"
    use_scratch
    home=$TMPDIR/cluster
    mkdir -m 700 "$home"
    ((EUID != 0)) || chown nobody "$home"
    export PGHOST=$home PGPORT=5432 PGUSER=postgres PGDATABASE=postgres PSQLRC=/dev/null PSQL_PAGER='' LC_ALL=C

    as_server initdb -U postgres -A trust -E UTF8 --no-locale --no-sync "$home/data" >/dev/null
    {
        echo "wal_level = logical"
        echo "shared_preload_libraries = walgate"
        echo "listen_addresses = ''"
        echo "unix_socket_directories = '$home'"
        echo "timezone = UTC"
        # Recent minor releases load only the output plugins that this setting lists.
        if [[ $(postgres --describe-config) == *output_plugin_libraries* ]]; then
            echo "output_plugin_libraries = 'pgoutput, test_decoding, walgate'"
        fi
    } >>"$home/data/postgresql.conf"
    as_server pg_ctl start --silent -D "$home/data" -l "$home/log" || die "$(<"$home/log")"
}
