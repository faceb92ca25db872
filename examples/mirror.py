"""Keep a SQLite copy of a database, through migrations, however often this is killed.

    pip install psycopg2-binary
    psql -d shop -c 'CREATE EXTENSION walgate'
    python mirror.py dbname=shop mirror shop.db

Rows are stored by table and column id, so a rename only changes a view: query "public.orders".
The position is stored in the SQLite transaction that applies the changes.
A table that is updated or deleted from needs a primary key that is not deferrable.
A partitioned table's rows are under the names of its partitions.
"""

import argparse
import json
import queue
import sqlite3
import sys
import threading
from typing import Any

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, ReplicationCursor, ReplicationMessage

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
SETUP = """
    PRAGMA journal_mode = WAL;
    CREATE TABLE IF NOT EXISTS position (lsn);
    CREATE TABLE IF NOT EXISTS tables (id PRIMARY KEY, shape, state DEFAULT 'whole');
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


class Mirror:
    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.executescript(SETUP)
        # The latest relation record for each name.
        self.relations: dict[tuple[str, str], Record] = {}
        self.has_new_shapes = False
        self.stale: list[int] = []

    def reshape(self, shape: Record) -> None:
        table = f"t{shape['id']}"
        self.db.execute(f"CREATE TABLE IF NOT EXISTS {table} (is_seen)")
        present = {row[1] for row in self.db.execute(f"PRAGMA table_info({table})")}
        for column in shape["columns"]:
            if f"c{column['id']}" not in present:
                self.db.execute(f"ALTER TABLE {table} ADD c{column['id']}")
                self.db.execute(
                    f"UPDATE {table} SET c{column['id']} = ?", [stored(column.get("fill"))]
                )
        if key := [f"c{column['id']}" for column in shape["columns"] if column["key"]]:
            self.db.execute(
                f"CREATE INDEX IF NOT EXISTS {table}_{'_'.join(key)} ON {table} ({', '.join(key)})"
            )
        self.has_new_shapes = True

    def migrate(self, record: Record) -> None:
        if record["after"] is None:
            self.db.execute(f"DROP TABLE IF EXISTS t{record['id']}")
            self.db.execute("DELETE FROM tables WHERE id = ?", [record["id"]])
            self.has_new_shapes = True
            return
        self.reshape(record["after"])
        upsert = "INSERT INTO tables (id, shape) VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET shape = excluded.shape"
        self.db.execute(upsert, [record["id"], json.dumps(record["after"])])
        if record["stale"]:
            self.db.execute("UPDATE tables SET state = 'stale' WHERE id = ?", [record["id"]])
            self.stale.append(record["id"])

    def write(self, shape: Record, record: Record) -> None:
        table, names = (
            f"t{shape['id']}",
            {column["name"]: f"c{column['id']}" for column in shape["columns"]},
        )
        new = {names[name]: stored(value) for name, value in record.get("new", {}).items()} | {
            "is_seen": 1
        }
        key = {names[name]: stored(value) for name, value in (record.get("key") or {}).items()}
        if "key" not in record:
            key = {
                names[it["name"]]: new[names[it["name"]]] for it in shape["columns"] if it["key"]
            }
        elif not key:
            sys.exit(f"table {shape['table']} has no key")
        where = " AND ".join(f"{name} = ?" for name in key) or "false"
        if record["op"] == "delete":
            self.db.execute(f"DELETE FROM {table} WHERE {where}", [*key.values()])
            return
        new_key = {name: new.get(name, value) for name, value in key.items()}
        if new_key != key:
            # A row that has yet to be backfilled, or deleted, may be in the way.
            self.db.execute(f"DELETE FROM {table} WHERE {where}", [*new_key.values()])
        update = f"UPDATE {table} SET {', '.join(f'{name} = ?' for name in new)} WHERE {where}"
        if self.db.execute(update, [*new.values(), *key.values()]).rowcount == 0:
            insert = f"INSERT INTO {table} ({', '.join(new)}) VALUES ({', '.join('?' * len(new))})"
            self.db.execute(insert, [*new.values()])

    def apply(self, record: Record) -> None:
        op, name = record["op"], (record.get("schema", ""), record.get("table", ""))
        if op == "relation":
            self.relations[name] = record
        elif op == "schema":
            self.migrate(record)
        elif op in ("read", "insert", "update", "delete"):
            self.write(self.relations[name], record)
        elif op == "truncate":
            for table in record["tables"]:
                shape = self.relations[table["schema"], table["table"]]
                self.reshape(shape)
                self.db.execute(f"DELETE FROM t{shape['id']}")
        elif op == "backfill_start":
            self.db.execute(f"UPDATE t{self.relations[name]['id']} SET is_seen = 0")
            self.db.execute(
                "UPDATE tables SET state = 'loading' WHERE id = ?", [self.relations[name]["id"]]
            )
        elif op == "backfill_end":
            table = self.relations[name]["id"]
            self.db.execute(f"DELETE FROM t{table} WHERE NOT is_seen")
            self.db.execute(
                "UPDATE tables SET state = 'whole' WHERE id = ? AND state = 'loading'", [table]
            )

    def commit(self, lsn: int) -> None:
        if self.has_new_shapes:
            self.make_views()
        self.db.execute("DELETE FROM position")
        self.db.execute("INSERT INTO position VALUES (?)", [lsn])
        self.db.execute("COMMIT")

    def make_views(self) -> None:
        for (name,) in self.db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'view'"
        ).fetchall():
            self.db.execute(f"DROP VIEW {quoted(name)}")
        for (text,) in self.db.execute("SELECT shape FROM tables").fetchall():
            shape = json.loads(text)
            columns = (
                ", ".join(f"c{it['id']} AS {quoted(it['name'])}" for it in shape["columns"])
                or "NULL"
            )
            view = quoted(f"{shape['schema']}.{shape['table']}")
            self.db.execute(f"CREATE VIEW {view} AS SELECT {columns} FROM t{shape['id']}")
        self.has_new_shapes = False


def first_load(conninfo: str, slot: str, replication: ReplicationCursor, mirror: Mirror) -> None:
    """Copy every table as of the slot's start, in one SQLite transaction."""
    connection = psycopg2.connect(conninfo)
    connection.autocommit = True
    sql = connection.cursor()
    sql.execute(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = %s",
        [slot],
    )
    replication.execute(f"CREATE_REPLICATION_SLOT {quoted(slot)} LOGICAL walgate EXPORT_SNAPSHOT")
    _, start, snapshot, _ = replication.fetchall()[0]
    sql.execute("SELECT walgate.configure(%s, VARIADIC %s)", [slot, OPTIONS])
    connection.autocommit = False
    sql.execute(
        "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT %s", [snapshot]
    )
    sql.execute(TABLES)
    mirror.db.execute("BEGIN")
    for (table,) in sql.fetchall():
        with connection.cursor(name="rows") as rows:
            rows.execute("SELECT * FROM walgate.snapshot(%s, %s::oid::regclass)", [slot, table])
            for record in (parse(text) for (text,) in rows):
                if record["op"] == "relation":
                    mirror.migrate({"id": record["id"], "after": record, "stale": False})
                mirror.apply(record)
    mirror.commit(position(start))
    connection.close()


def backfill_each(conninfo: str, slot: str, tables: "queue.Queue[int]") -> None:
    """A table stays stale until its backfill ends, so one that fails is tried again at the next start."""
    connection = psycopg2.connect(conninfo)
    connection.autocommit = True
    while True:
        try:
            connection.cursor().execute(
                "CALL walgate.backfill(%s, %s::oid::regclass)", [slot, tables.get()]
            )
        except psycopg2.Error as error:
            print(error, file=sys.stderr)


def follow(conninfo: str, slot: str, mirror: Mirror) -> None:
    replication = psycopg2.connect(
        conninfo, connection_factory=LogicalReplicationConnection
    ).cursor()
    if mirror.db.execute("SELECT lsn FROM position").fetchone() is None:
        first_load(conninfo, slot, replication, mirror)
    stale: queue.Queue[int] = queue.Queue()
    for (table,) in mirror.db.execute("SELECT id FROM tables WHERE state <> 'whole'"):
        stale.put(table)
    threading.Thread(target=backfill_each, args=(conninfo, slot, stale), daemon=True).start()

    def take(message: ReplicationMessage) -> None:
        record = parse(message.payload)
        if record["op"] in ("begin", "heartbeat"):
            mirror.db.execute("BEGIN")
        mirror.apply(record)
        if record["op"] in ("commit", "heartbeat"):
            mirror.commit(position(record["end_lsn"]))
            message.cursor.send_feedback(flush_lsn=position(record["end_lsn"]))
            while mirror.stale:
                stale.put(mirror.stale.pop())

    (start,) = mirror.db.execute("SELECT lsn FROM position").fetchone()
    replication.start_replication(slot, start_lsn=start)
    replication.consume_stream(take)


def main() -> None:
    parser = argparse.ArgumentParser(description="Keep a SQLite copy of a PostgreSQL database.")
    parser.add_argument("conninfo", help="a libpq connection string, such as dbname=shop")
    parser.add_argument("slot", help="the slot to use. The first load drops any slot of this name")
    parser.add_argument("file", help="the SQLite database")
    arguments = parser.parse_args()
    follow(arguments.conninfo, arguments.slot, Mirror(arguments.file))


if __name__ == "__main__":
    main()
