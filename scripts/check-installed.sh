#!/usr/bin/env bash
# Creates the extension and streams a change on a throwaway cluster of the real server, not a staged
# copy: this is what shows that an installation works.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/cluster.sh
source scripts/cluster.sh

start_cluster "$(pg --bindir)"
cd "$TMPDIR"
psql -qc "CREATE EXTENSION walgate" -c "CREATE TABLE t (id int)" -v ON_ERROR_STOP=1
pg_recvlogical -d postgres -S feed --create-slot -P walgate
psql -qAtc "SELECT FROM walgate.configure('feed', 'format', 'json')" -c "INSERT INTO t VALUES (7)" -v ON_ERROR_STOP=1
end=$(psql -Atc "SELECT pg_current_wal_lsn()")
timeout 60 pg_recvlogical -d postgres -S feed --start --no-loop --endpos "$end" -f feed
grep -Fx '{"op":"insert","schema":"public","table":"t","new":{"id":7}}' feed || die "the change did not arrive"

psql -qc "SET dynamic_library_path = '\$libdir/walgate:\$libdir'" -v ON_ERROR_STOP=1 \
    -c "SELECT FROM pg_create_logical_replication_slot('linked', 'pgoutput')" -c "SELECT FROM walgate.pause('linked')" >/dev/null

"$(pg --bindir)/walgate" log | grep -F 'inserted 1 row into t' || die "the command does not list the change"
