"""Keep a SQLite copy of a database, through migrations, however often this is killed.

    pip install psycopg2-binary
    psql -d shop -c 'CREATE EXTENSION walgate'
    python mirror.py dbname=shop mirror shop.db

Rows are stored by table and column id, so a rename only changes a view: query "public.orders".
The position is stored in the SQLite transaction that applies the changes.
To filter or mask the copy, create the slot and store its options first.
A partitioned table's rows are under the names of its partitions, unless the slot has partition-root.

Give each table a primary key. If one with none goes stale, or is updated or deleted from without
REPLICA IDENTITY FULL, the whole database is loaded again, as it is by then.
"""

import argparse
import json
import queue
import sqlite3
import sys
import threading
import time
from contextlib import closing
from typing import Any

import psycopg2
from psycopg2.extras import LogicalReplicationConnection as Replication
from psycopg2.extras import ReplicationMessage, StopReplication

Record = dict[str, Any]

OPTIONS = [
    "format",
    "json",
    "include-relations",
    "on",
    "include-schema-changes",
    "on",
    "heartbeat",
    "10s",
]
TABLES = "SELECT oid FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' AND oid >= 16384"
CREATE_SLOT = """
    SELECT pg_create_logical_replication_slot(%(slot)s, 'walgate')
    WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = %(slot)s)
"""
# A lost connection, a shutdown, a migration during a load, and a slot that is still in use.
PASSING_ERRORS = ("08", "57", "40", "55006")
SETUP = """
    PRAGMA journal_mode = WAL;
    PRAGMA secure_delete = ON;
    CREATE TABLE IF NOT EXISTS position (lsn);
    CREATE TABLE IF NOT EXISTS tables (id PRIMARY KEY, shape, state DEFAULT 'whole');
    CREATE INDEX IF NOT EXISTS unfinished ON tables (id) WHERE state <> 'whole';
"""


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Number(str):
    """A decimal or a very large integer stays text, so that it loses no digit."""


def integer(text: str) -> int | Number:
    return int(text) if len(text) < 21 and abs(int(text)) < 2**63 else Number(text)


def parse(text: str | bytes) -> Record:
    record: Record = json.loads(text, parse_float=Number, parse_int=integer)
    return record


def dump(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{" + ", ".join(f"{json.dumps(name)}: {dump(it)}" for name, it in value.items()) + "}"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(dump, value)) + "]"
    return value if isinstance(value, Number) else json.dumps(value)


def stored(value: Any) -> Any:
    return dump(value) if isinstance(value, (dict, list, Number)) else value


def position(lsn: str) -> int:
    high, low = lsn.split("/")
    return int(high, 16) << 32 | int(low, 16)


def column_ids(shape: Record, only_key: bool = False) -> list[str]:
    return [f"c{it['id']}" for it in shape["columns"] if it["key"] or not only_key]


class Mirror:
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(SETUP)
        # The latest relation record for each name.
        self.relations: dict[tuple[str, str], Record] = {}
        self.has_new_shapes = False

    def position(self) -> int | None:
        lsn: int | None = self.db.execute("SELECT max(lsn) FROM position").fetchone()[0]
        return lsn

    def shape(self, table: int) -> Record | None:
        row = self.db.execute("SELECT shape FROM tables WHERE id = ?", [table]).fetchone()
        return parse(row[0]) if row else None

    def set_state(self, table: int, state: str) -> None:
        self.db.execute("UPDATE tables SET state = ? WHERE id = ?", [state, table])

    def drop_all(self, kind: str, table: str = "%") -> None:
        names = "SELECT name FROM sqlite_master WHERE type = ? AND tbl_name LIKE ? AND sql NOTNULL"
        for (name,) in self.db.execute(names, [kind, table]).fetchall():
            self.db.execute(f"DROP {kind} {quoted(name)}")

    def start_reshaping(self) -> None:
        if not self.has_new_shapes:
            self.drop_all("view")
        self.has_new_shapes = True

    def reshape(self, shape: Record) -> None:
        self.start_reshaping()
        table = f"t{shape['id']}"
        self.db.execute(f"CREATE TABLE IF NOT EXISTS {table} (is_seen)")
        present = {row[1] for row in self.db.execute(f"PRAGMA table_info({table})")}
        for name in present - {"is_seen", *column_ids(shape)}:
            self.drop_all("index", table)
            self.db.execute(f"ALTER TABLE {table} DROP {name}")
        for column, name in zip(shape["columns"], column_ids(shape), strict=True):
            if name not in present:
                fill = "null" if column.get("fill_is_json_null") else stored(column.get("fill"))
                self.db.execute(f"ALTER TABLE {table} ADD {name}")
                self.db.execute(f"UPDATE {table} SET {name} = ?", [fill])
        if key := column_ids(shape, only_key=True):
            self.db.execute(
                f"CREATE INDEX IF NOT EXISTS {table}_{'_'.join(key)} ON {table} ({', '.join(key)})"
            )
        upsert = "INSERT INTO tables (id, shape) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET shape = excluded.shape"
        self.db.execute(upsert, [shape["id"], json.dumps(shape)])

    def drop(self, table: int) -> None:
        self.start_reshaping()
        self.db.execute(f"DROP TABLE IF EXISTS t{table}")
        self.db.execute("DELETE FROM tables WHERE id = ?", [table])

    def follow_filters(self, relation: Record) -> None:
        """New options bring and take tables and columns with no schema record."""
        known = self.shape(relation["id"])
        if known is None or column_ids(known) != column_ids(relation):
            self.reshape(relation)
            self.set_state(relation["id"], "stale")

    def write(self, shape: Record, record: Record) -> None:
        table = f"t{shape['id']}"
        names = {column["name"]: f"c{column['id']}" for column in shape["columns"]}

        def values(part: str) -> dict[str, Any]:
            json_nulls = record.get("json_nulls", {}).get(part, [])
            return {
                names[name]: "null" if name in json_nulls else stored(value)
                for name, value in (record.get(part) or {}).items()
            }

        def first(wanted: dict[str, Any]) -> list[int]:
            where = " AND ".join(f"{name} IS ?" for name in wanted) or "false"
            query = f"SELECT rowid FROM {table} WHERE {where} LIMIT 1"
            return [rowid for (rowid,) in self.db.execute(query, [*wanted.values()])]

        old, new = values("key") or values("old"), values("new")
        if "key" in record and not old:
            self.set_state(shape["id"], "stale")
            return
        rows = first(old)
        key = {name: new.get(name, old.get(name)) for name in column_ids(shape, only_key=True)}
        # A row that has yet to be backfilled, or deleted, may be in the way.
        doomed = rows if record["op"] == "delete" else [it for it in first(key) if it not in rows]
        self.db.executemany(f"DELETE FROM {table} WHERE rowid = ?", [[it] for it in doomed])
        new["is_seen"] = 1
        if record["op"] != "delete" and rows:
            update = f"UPDATE {table} SET {', '.join(f'{it} = ?' for it in new)} WHERE rowid = ?"
            self.db.execute(update, [*new.values(), *rows])
        elif record["op"] != "delete":
            insert = f"INSERT INTO {table} ({', '.join(new)}) VALUES ({', '.join('?' * len(new))})"
            self.db.execute(insert, [*new.values()])

    def apply(self, record: Record) -> None:
        op, name = record["op"], (record.get("schema", ""), record.get("table", ""))
        if op == "relation":
            self.follow_filters(record)
        elif op == "schema" and record["after"] is None:
            self.drop(record["id"])
        elif op == "schema":
            self.reshape(record["after"])
            if record["stale"]:
                self.set_state(record["id"], "stale")
        elif op in ("read", "insert", "update", "delete"):
            self.write(self.relations[name], record)
        elif op == "truncate":
            # For one partition of a table, a stale schema record follows.
            for table in (it for it in record["tables"] if "root" not in it):
                shape = self.relations[table["schema"], table["table"]]
                self.db.execute(f"DELETE FROM t{shape['id']}")
        elif op == "backfill_start":
            self.db.execute(f"UPDATE t{self.relations[name]['id']} SET is_seen = 0")
            self.set_state(self.relations[name]["id"], "loading")
        elif op == "backfill_end":
            table = self.relations[name]["id"]
            self.db.execute(f"DELETE FROM t{table} WHERE NOT is_seen")
            self.db.execute(
                "UPDATE tables SET state = 'whole' WHERE id = ? AND state = 'loading'", [table]
            )

    def read(self, text: str | bytes) -> Record:
        record = parse(text)
        if record["op"] == "relation":
            self.relations[record["schema"], record["table"]] = record
        return record

    def commit(self, lsn: int) -> None:
        if self.has_new_shapes:
            self.make_views()
        self.db.execute("DELETE FROM position")
        self.db.execute("INSERT INTO position VALUES (?)", [lsn])
        self.db.execute("COMMIT")
        if self.has_new_shapes:
            # What has been dropped must not stay in SQLite's own log.
            self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        self.has_new_shapes = False

    def roll_back(self) -> None:
        self.db.rollback()
        self.has_new_shapes = False

    def make_views(self) -> None:
        for (text,) in self.db.execute("SELECT shape FROM tables").fetchall():
            shape = json.loads(text)
            columns = (
                ", ".join(f"c{it['id']} AS {quoted(it['name'])}" for it in shape["columns"])
                or "NULL"
            )
            view = quoted(f"{shape['schema']}.{shape['table']}")
            self.db.execute(f"CREATE VIEW {view} AS SELECT {columns} FROM t{shape['id']}")

    def unfinished(self) -> list[Record]:
        shapes = self.db.execute("SELECT shape FROM tables WHERE state <> 'whole'")
        return [parse(text) for (text,) in shapes]


def load(conninfo: str, slot: str, mirror: Mirror) -> int:
    """Copy every table as of one position, in one SQLite transaction, and return that position."""
    with (
        closing(psycopg2.connect(conninfo)) as connection,
        closing(psycopg2.connect(conninfo, connection_factory=Replication)) as replication,
    ):
        connection.autocommit = True
        sql, exporter = connection.cursor(), replication.cursor()
        # A slot that exists may have masks, so it stays. A second one gives the snapshot.
        sql.execute(CREATE_SLOT, {"slot": slot})
        sql.execute("SELECT walgate.configure(%s, VARIADIC %s)", [slot, OPTIONS])
        second = f"mirror_{replication.get_backend_pid()}"
        exporter.execute(
            f"CREATE_REPLICATION_SLOT {second} TEMPORARY LOGICAL walgate EXPORT_SNAPSHOT"
        )
        _, start, snapshot, _ = exporter.fetchall()[0]
        connection.autocommit = False
        sql.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        sql.execute("SET TRANSACTION SNAPSHOT %s", [snapshot])
        sql.execute(TABLES)
        mirror.db.execute("BEGIN")
        for (table,) in mirror.db.execute("SELECT id FROM tables").fetchall():
            mirror.drop(table)
        for (table,) in sql.fetchall():
            with connection.cursor(name="rows") as rows:
                rows.execute("SELECT walgate.snapshot(%s, %s::oid::regclass)", [slot, table])
                for (text,) in rows:
                    mirror.apply(mirror.read(text))
        mirror.db.execute("UPDATE tables SET state = 'whole'")
        mirror.commit(position(start))
    return position(start)


def backfill_each(conninfo: str, slot: str, tables: "queue.Queue[int]") -> None:
    """A table stays stale until its backfill ends, so one that fails is tried again on the next connection."""
    while True:
        table = tables.get()
        try:
            with closing(psycopg2.connect(conninfo)) as connection:
                connection.autocommit = True
                call = "CALL walgate.backfill(%s, %s::oid::regclass)"
                connection.cursor().execute(call, [slot, table])
        except psycopg2.Error as error:
            print(error, file=sys.stderr)


class Follower:
    """Applies what one connection sends."""

    def __init__(self, mirror: Mirror, applied: int, backfills: "queue.Queue[int]") -> None:
        self.mirror, self.applied, self.backfills = mirror, applied, backfills
        self.is_new = False
        # The tables whose backfill has been asked for, and has not ended.
        self.asked: set[int] = set()

    def mend(self) -> None:
        for shape in self.mirror.unfinished():
            if not column_ids(shape, only_key=True):
                print(f"table {shape['table']} has no key: loading all again", file=sys.stderr)
                self.mirror.db.execute("DELETE FROM position")
                raise StopReplication
            if shape["id"] not in self.asked:
                self.asked.add(shape["id"])
                self.backfills.put(shape["id"])

    def __call__(self, message: ReplicationMessage) -> None:
        for line in message.payload.split(b"\n"):
            self.take(line, message)

    def take(self, line: bytes, message: ReplicationMessage) -> None:
        record = self.mirror.read(line)
        op = record["op"]
        if op in ("begin", "heartbeat"):
            # The copy may be ahead of the slot, after a load or a crash.
            self.is_new = position(record.get("commit_lsn") or record["end_lsn"]) >= self.applied
            if self.is_new:
                self.mirror.db.execute("BEGIN")
        if self.is_new:
            self.mirror.apply(record)
        if op == "backfill_end":
            self.asked.discard(self.mirror.relations[record["schema"], record["table"]]["id"])
        elif op == "schema" and record["stale"]:
            self.asked.discard(record["id"])
        elif op in ("commit", "heartbeat"):
            if self.is_new:
                self.applied = position(record["end_lsn"])
                self.mirror.commit(self.applied)
                self.mend()
            message.cursor.send_feedback(flush_lsn=position(record["end_lsn"]))


def follow(conninfo: str, slot: str, mirror: Mirror, backfills: "queue.Queue[int]") -> None:
    follower = Follower(mirror, mirror.position() or load(conninfo, slot, mirror), backfills)
    with closing(psycopg2.connect(conninfo, connection_factory=Replication)) as replication:
        stream = replication.cursor()
        stream.start_replication(slot, options={"message-size": "64kB"})
        follower.mend()
        stream.consume_stream(follower)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a SQLite copy of a PostgreSQL database.")
    parser.add_argument("conninfo", help="a libpq connection string, such as dbname=shop")
    parser.add_argument("slot", help="the slot to use, which is created if there is none")
    parser.add_argument("file", help="the SQLite database")
    arguments = parser.parse_args()
    conninfo, slot, mirror = arguments.conninfo, arguments.slot, Mirror(arguments.file)
    backfills: queue.Queue[int] = queue.Queue()
    threading.Thread(target=backfill_each, args=(conninfo, slot, backfills), daemon=True).start()
    while True:
        try:
            follow(conninfo, slot, mirror, backfills)
        except StopReplication:
            pass
        except psycopg2.Error as error:
            if error.pgcode and not error.pgcode.startswith(PASSING_ERRORS):
                sys.exit(str(error))
            print(error, file=sys.stderr)
            mirror.roll_back()
        time.sleep(1)


if __name__ == "__main__":
    main()
