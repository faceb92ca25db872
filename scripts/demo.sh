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
    await "SELECT NOT active FROM walgate.slots WHERE slot_name = 'feed'"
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
    await "SELECT held_xid IS NOT NULL OR now() > '$release' FROM walgate.slots WHERE slot_name = 'feed'"
    sql "SELECT held_xid, held_reason, held_commit_time, release_at FROM walgate.slots WHERE active"
    run wc -l feed
    finish_reader '"id":3'
    printf '\nIt was due at  %s\nand arrived by %s\n' "$release" "$reader_ended"
    [[ $(value "SELECT timestamptz '$reader_ended' >= '$release'") == t ]] || die "it arrived early"
}

# The transaction that `walgate log` lists first.
likeliest() {
    value "SELECT xids[1] FROM walgate.accidents() WHERE rank = 1"
}

show_rescue() {
    heading "An accident: an UPDATE with no WHERE, on a table with nothing set up. Then a rightful write"
    sql "CREATE TABLE users AS SELECT n AS id, format('user%s@example.com', n) AS email, 'free' AS plan FROM generate_series(1, 1000) n"
    sql "ALTER TABLE users ADD PRIMARY KEY (id)"
    sql "UPDATE users SET email = 'test@localhost'"
    sql "UPDATE users SET plan = 'paid' WHERE id = 2"
    run walgate log --limit 3

    heading "The rescue. The later write to user 2 is kept"
    run walgate rescue "$(likeliest)" --yes
    sql "SELECT * FROM users ORDER BY id LIMIT 3"
    [[ $(value "SELECT users FROM users WHERE id = 2") == '(2,user2@example.com,paid)' ]] || die "the rescue failed"
}

show_hold() {
    local accident repair
    heading "A DELETE with no WHERE is held, because it deletes more than two rows"
    value "SELECT count(*) FROM walgate.get_changes('feed')" >/dev/null
    start_reader -o format=json -o hold-deletes=2
    sql "DELETE FROM orders"
    await "SELECT held_xid IS NOT NULL FROM walgate.slots WHERE slot_name = 'feed'"
    sql "SELECT slot_name, held_xid, held_reason FROM walgate.slots"
    run wc -l feed

    heading "Put the rows back, and keep both transactions from the reader"
    accident=$(value "SELECT held_xid FROM walgate.slots WHERE slot_name = 'feed'")
    run walgate rescue "$accident" --yes
    repair=$(value "SELECT xid FROM walgate.pending('feed') WHERE inserts = 3")
    sql "SELECT walgate.skip('feed', $repair), walgate.skip('feed', $accident)"
    sql "INSERT INTO orders VALUES (4, 20.00, NULL)"
    until grep -q '"op":"commit"' feed; do
        kill -0 "$reader"
        sleep 0.1
    done
    kill -INT "$reader"
    finish_reader '"id":4'
    [[ $(wc -l <feed) == 3 && $(value "SELECT count(*) FROM orders") == 4 ]] || die "the reader lost rows"
}

show_drop() {
    local before
    heading "The whole schema is dropped"
    sql "CREATE VIEW takings AS SELECT sum(total) FROM orders"
    before=$(pg_dump | grep -v 'restrict ')
    sql "DROP SCHEMA public CASCADE"
    run walgate log --limit 1

    heading "The same command brings it all back"
    run walgate rescue "$(likeliest)" --yes
    sql "SELECT * FROM takings"
    [[ $(pg_dump | grep -v 'restrict ') == "$before" ]] || die "the dump is not as it was"
}

heading "A throwaway cluster of $(pg --version), with wal_level = logical"
start_cluster "$(stage_bindir)"
# The command draws its chart in ASCII under the locale C.
export LC_ALL=C.UTF-8
cd "$TMPDIR"
run createdb shop
export PGDATABASE=shop
sql "CREATE EXTENSION walgate"
sql "CREATE TABLE orders (id int PRIMARY KEY, total numeric(8,2), tags text[])"
sql "ALTER SYSTEM SET walgate.keep = '24 hours'"
sql "SELECT pg_reload_conf()"
await "SELECT bool_and(protected) FROM walgate.protection"
run pg_recvlogical -d shop -S feed --create-slot -P walgate

show_text_and_json
show_delay
show_rescue
show_hold
show_drop
heading "Done. The cluster is removed."
