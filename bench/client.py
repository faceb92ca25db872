"""A client as people write them in Python: it parses every record, and acknowledges as it goes.

usage: client.py CONNINFO SLOT END_LSN [NAME=VALUE...]
It prints how many bytes it has parsed.
"""

import json
import sys

import psycopg2
from psycopg2.extras import (
    LogicalReplicationConnection,
    ReplicationMessage,
    StopReplication,
)


def main() -> None:
    conninfo, slot, end_text, *options = sys.argv[1:]
    high, low = end_text.split("/")
    end, length = int(high, 16) << 32 | int(low, 16), 0

    def take(message: ReplicationMessage) -> None:
        nonlocal length
        for record in message.payload.split(b"\n"):
            json.loads(record)
        length += message.data_size + 1
        message.cursor.send_feedback(flush_lsn=message.data_start)
        if message.data_start >= end:
            raise StopReplication

    # As pg_recvlogical does. It changes how types are named.
    connection = psycopg2.connect(
        conninfo,
        options="-c search_path=",
        connection_factory=LogicalReplicationConnection,
    )
    cursor = connection.cursor()
    cursor.start_replication(
        slot, options=dict(option.split("=", 1) for option in options)
    )
    try:
        cursor.consume_stream(take)
    except StopReplication:
        print(length)


if __name__ == "__main__":
    main()
