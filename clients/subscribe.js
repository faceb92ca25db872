// Prints what pg-logical-replication delivers, up to the record that contains "the end".
// usage: node subscribe.js SLOT PLUGIN_OPTIONS_AS_JSON, with the connection in PG* variables

import { argv, stdout } from "node:process";

import { LogicalReplicationService, Wal2JsonPlugin } from "pg-logical-replication";

const [slot, options] = argv.slice(2);
const service = new LogicalReplicationService({});

service.on("data", (lsn, record) => {
  if (service.isStop()) {
    return;
  }
  const line = JSON.stringify({ lsn, record });
  stdout.write(`${line}\n`);
  if (line.includes("the end")) {
    service.stop();
  }
});
await service.subscribe(new Wal2JsonPlugin(JSON.parse(options)), slot);
