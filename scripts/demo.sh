#!/usr/bin/env bash
# Shows walgate at work on a throwaway cluster. Fails if what it shows is not what it says.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"
# shellcheck source=scripts/cluster.sh
source scripts/cluster.sh

heading() {
    printf '\n\n== %s\n' "$*"
}

# Prints a command as it would be typed.
show() {
    local word line=$'\n$'
    for word in "$@"; do
        if [[ $word =~ ^[[:alnum:]_./=\&\>-]+$ ]]; then line+=" $word"; else line+=" \"$word\""; fi
    done
    echo "$line"
}

run() {
    show "$@"
    "$@"
}

sql() {
    run psql -c "$1" | sed '${/^$/d}'
}

value() {
    psql -Atc "$1"
}

# Waits for a query to give true.
await() {
    local deadline=$((SECONDS + 60))
    until [[ $(value "$1") == t ]]; do
        ((SECONDS < deadline)) || die "timed out waiting for: $1"
        sleep 0.1
    done
}

# Starts to stream into the file "feed", with these arguments.
start_reader() {
    local command=(pg_recvlogical -d shop -S feed --start --no-loop -f - "$@")
    await "SELECT NOT active FROM walgate.slots"
    show "${command[@]}" '>' feed '&'
    timeout 120 "${command[@]}" >feed 2>errors &
    reader=$!
}

# As start_reader, for a reader that ends once it has all that is committed now.
start_catching_up() {
    start_reader "$@" --endpos "$(value 'SELECT pg_current_wal_lsn()')"
}

# Waits for the reader to end, and shows what it wrote, which must contain this text.
finish_reader() {
    wait "$reader" || die "$(<errors)"
    reader_ended=$(date -u '+%F %T.%6N+00')
    run cat feed
    grep -qF "$1" feed || die "expected $1 in the stream"
}

show_text_and_json() {
    heading "Changes as text, the same as test_decoding's"
    sql "INSERT INTO orders VALUES (1, 12.50, '{gift}'), (2, 8.00, '{}')"
    start_catching_up
    finish_reader "table public.orders: INSERT: id[integer]:2"

    heading "Changes as JSON"
    sql "UPDATE orders SET total = 13.00, tags = '{gift,rush}' WHERE id = 1"
    start_catching_up -o format=json
    finish_reader '"new":{"id":1,"total":13.00,"tags":["gift","rush"]}'
}

show_delay() {
    local release
    heading "A transaction held at the gate for five seconds"
    sql "INSERT INTO orders VALUES (3, 99.90, NULL)"
    release=$(value "SELECT commit_time + '5s' FROM walgate.pending('feed')")
    start_catching_up -o format=json -o delay=5s
    await "SELECT held_xid IS NOT NULL OR now() > '$release' FROM walgate.slots"
    sql "SELECT held_xid, held_reason, held_commit_time, release_at FROM walgate.slots"
    run wc -l feed
    finish_reader '"id":3'
    printf '\nIt was due at  %s\nand arrived by %s\n' "$release" "$reader_ended"
    [[ $(value "SELECT timestamptz '$reader_ended' >= '$release'") == t ]] || die "it arrived early"
}

show_accident() {
    heading "An accident: DELETE with no WHERE, held because it deletes more than two rows"
    start_reader -o format=json -o hold-deletes=2
    sql "DELETE FROM orders"
    await "SELECT held_xid IS NOT NULL FROM walgate.slots"
    sql "SELECT slot_name, held_xid, held_reason, retained_bytes FROM walgate.slots"
    sql "SELECT xid, relation, inserts, updates, deletes FROM walgate.pending('feed')"
    run wc -l feed
}

show_rescue() {
    local accident repair
    heading "The rescue: put the rows back, and keep both transactions from the reader"
    accident=$(value "SELECT held_xid FROM walgate.slots")
    run psql -At -o undo.sql -c "SELECT walgate.undo('feed', $accident)"
    run grep "undo_rows VALUES" undo.sql
    run psql -q -v ON_ERROR_STOP=1 -f undo.sql
    sql "SELECT * FROM orders ORDER BY id"
    sql "SELECT xid, relation, inserts, updates, deletes FROM walgate.pending('feed')"
    repair=$(value "SELECT xid FROM walgate.pending('feed') WHERE inserts = 3")
    sql "SELECT walgate.skip('feed', $repair), walgate.skip('feed', $accident)"

    heading "The stream flows again, and its reader never lost a row"
    sql "INSERT INTO orders VALUES (4, 20.00, NULL)"
    until grep -q '"op":"commit"' feed; do
        kill -0 "$reader"
        sleep 0.1
    done
    kill -INT "$reader"
    finish_reader '"id":4'
    [[ $(wc -l <feed) == 3 && $(value "SELECT count(*) FROM orders") == 4 ]] || die "the rescue failed"
}

heading "A throwaway cluster of $(pg --version), with wal_level = logical"
start_cluster "$(stage_bindir)"
cd "$TMPDIR"
run createdb shop
export PGDATABASE=shop
sql "CREATE EXTENSION walgate"
sql "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8,2), tags text[])"
sql "ALTER TABLE orders REPLICA IDENTITY FULL"
run pg_recvlogical -d shop -S feed --create-slot -P walgate

show_text_and_json
show_delay
show_accident
show_rescue
heading "Done. The cluster is removed."
