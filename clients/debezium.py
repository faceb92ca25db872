"""Runs Debezium with the properties in a JSON file, and appends its events and keys to files."""

import json
import sys
from pathlib import Path

from pydbzengine import BasePythonChangeHandler, DebeziumJsonEngine


class Appender(BasePythonChangeHandler):
    def handleJsonBatch(self, records):
        with Path(f"{sys.argv[2]}.keys").open("a", encoding="utf-8") as keys:
            keys.writelines(f"{record.key()}\n" for record in records)
        with Path(sys.argv[2]).open("a", encoding="utf-8") as events:
            events.writelines(f"{record.value()}\n" for record in records)


properties = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
DebeziumJsonEngine(properties=properties, handler=Appender()).run()
