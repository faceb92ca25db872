# Alert rules for the metrics of sql-exporter.yml. Fit the lag and the sizes to your delay and your disk.
groups:
  - name: walgate
    rules:
      - alert: WalgateAlert
        expr: sql_walgate{col="alerts"} > 0
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} has a transaction over its limits: see walgate.alerts"}
      - alert: WalgateUnprotected
        expr: sql_walgate{col="protected"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} has keep, but a rescue would not work: see walgate.protection"}
      - alert: WalgateProtectionProblem
        expr: sql_walgate{col="problems"} > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot_name }} has keep, and a problem: see walgate.protection"}
      # Remove this one for a server that walgate is not meant to protect.
      - alert: WalgateDatabaseUnprotected
        expr: sql_walgate_protection{col="protected"} == 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "A rescue would not work in database {{ $labels.db }}: see walgate.protection"}
      - alert: WalgateGateBypassed
        expr: sql_walgate{col="gate_bypassed"} == 1
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} has a gate, but its reader has loaded another plugin"}
      - alert: WalgateStopped
        expr: sql_walgate{col="stopped"} == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} has stopped before its client would go wrong: see walgate.slots and the server's log"}
      - alert: WalgateSlotLost
        expr: sql_walgate{col="retained_bytes"} == -1
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} has been invalidated"}
      - alert: WalgateSlotUnchecked
        expr: sql_walgate{col="alerts"} == -1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot_name }} cannot be checked: see the server's log"}
      - alert: WalgateSlotNearlyLost
        expr: sql_walgate{col="safe_wal_size"} >= 0 < 5e9 unless ignoring (col) sql_walgate{col="protected"} >= 0
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot_name }} is close to max_slot_wal_keep_size"}
      - alert: WalgatePaused
        expr: sql_walgate{col="paused"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot_name }} is paused"}
      - alert: WalgateLag
        expr: sql_walgate{col="lag_seconds"} > 7200
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot_name }} is more than two hours behind"}
      - alert: WalgateRetainedWal
        expr: sql_walgate{col="retained_bytes"} > 20e9 unless ignoring (col) sql_walgate{col="problems"} == 0
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot_name }} retains more than 20 GB of WAL"}
      # Each slot has the same figures for the mesh. A link also stops while it waits for a migration.
      - alert: WalgateMeshStopped
        expr: max without (slot_name) (sql_walgate{col="mesh_stopped"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A link of the mesh has stopped: see walgate_mesh.problems"}
      - alert: WalgateMeshProblem
        expr: max without (slot_name) (sql_walgate{col="mesh_problems"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The nodes of the mesh can come to differ: see walgate_mesh.problems"}
      - alert: WalgateMeshConflicts
        expr: max without (slot_name) (delta(sql_walgate{col="mesh_conflicts"}[1h])) > 100
        labels: {severity: warning}
        annotations: {summary: "Over 100 writes have lost a conflict within an hour: see walgate_mesh.conflicts"}
      - alert: WalgateNoMetrics
        expr: absent(sql_walgate)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The exporter reports no walgate slot"}
