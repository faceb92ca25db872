"""Append a slot's transactions to a file, each exactly once, however often this is killed.

    pip install psycopg2-binary
    pg_recvlogical -d shop -S feed --create-slot -P walgate
    python consumer.py dbname=shop feed changes.jsonl

The position is stored with the data: it is the end_lsn of the file's last commit record.
To write to a database instead, store end_lsn in the transaction that applies the changes.
"""

import argparse
import json
import os
from typing import BinaryIO

import psycopg2
from psycopg2.extras import LogicalReplicationConnection, ReplicationMessage


def end_lsn(record: bytes) -> int | None:
    """The position after a commit record, or None for any other record."""
    if not record.startswith(b'{"op":"commit",'):
        return None
    high, low = json.loads(record)["end_lsn"].split("/")
    return int(high, 16) << 32 | int(low, 16)


def recover(file: BinaryIO) -> int:
    """Cut off an unfinished transaction, and return the position to resume from."""
    position = length = 0
    file.seek(0)
    for line in file:
        if line.endswith(b"\n") and (lsn := end_lsn(line)):
            position, length = lsn, file.tell()
    file.truncate(length)
    return position


def consume(conninfo: str, slot: str, file: BinaryIO) -> None:
    def store(message: ReplicationMessage) -> None:
        file.write(message.payload + b"\n")
        # A message has many records, with a newline between each two.
        if lsn := next(filter(None, map(end_lsn, reversed(message.payload.split(b"\n")))), None):
            file.flush()
            os.fsync(file.fileno())
            # Only what is on disk is acknowledged: the server then forgets it.
            message.cursor.send_feedback(flush_lsn=lsn)

    connection = psycopg2.connect(conninfo, connection_factory=LogicalReplicationConnection)
    cursor = connection.cursor()
    options = {"format": "json", "message-size": "64kB"}
    cursor.start_replication(slot, start_lsn=recover(file), options=options)
    cursor.consume_stream(store)


def main() -> None:
    parser = argparse.ArgumentParser(description="Append a slot's transactions to a file.")
    parser.add_argument("conninfo", help="a libpq connection string, such as dbname=shop")
    parser.add_argument("slot", help="a slot that uses walgate")
    parser.add_argument("file", help="where to append the records, one on each line")
    arguments = parser.parse_args()
    with open(arguments.file, "a+b") as file:
        consume(arguments.conninfo, arguments.slot, file)


if __name__ == "__main__":
    main()
