# For Debian's prometheus-sql-exporter, as /etc/prometheus-sql-exporter.yml.
# Connect to a database that has the extension, as a member of pg_monitor.
jobs:
  - name: walgate
    interval: 15s
    connections:
      - postgres://monitor@/postgres?sslmode=disable
    queries:
      - name: walgate
        help: The columns of the view walgate.metrics, with -1 for one that is null
        labels: [slot_name]
        values:
          - active
          - paused
          - alerts
          - held_seconds
          - lag_seconds
          - undoable_seconds
          - retained_bytes
          - safe_wal_size
          - gate_bypassed
          - stopped
          - protected
          - problems
          - mesh_stopped
          - mesh_problems
          - mesh_conflicts
        allow_zero_rows: true
        # A slot that has passed max_slot_wal_keep_size has a negative safe_wal_size until it is lost.
        query: |
          SELECT slot_name::text, active, coalesce(paused, -1) AS paused, coalesce(alerts, -1) AS alerts, held_seconds,
                 coalesce(lag_seconds, -1) AS lag_seconds, coalesce(undoable_seconds, -1) AS undoable_seconds,
                 coalesce(retained_bytes, -1) AS retained_bytes,
                 CASE WHEN safe_wal_size IS NULL THEN -1 ELSE greatest(safe_wal_size, 0) END AS safe_wal_size, gate_bypassed, stopped,
                 coalesce(protected, -1) AS protected, coalesce(problems, -1) AS problems,
                 coalesce(mesh_stopped, -1) AS mesh_stopped, coalesce(mesh_problems, -1) AS mesh_problems,
                 coalesce(mesh_conflicts, -1) AS mesh_conflicts
          FROM walgate.metrics
      - name: walgate_protection
        help: Whether a rescue would work in each database, from the view walgate.protection
        labels: [db]
        values:
          - protected
        query: SELECT database::text AS db, protected::int FROM walgate.protection
