\echo Use "ALTER EXTENSION walgate UPDATE" to load this file. \quit

-- The anyelement forms cover these. There is no CASCADE, so a user's view that calls one of them stops
-- the update and is not lost.
DROP FUNCTION
    walgate.approve(name, xid), walgate.approve(name, xid8), walgate.approve(name, bigint), walgate.approve(name, anyarray),
    walgate.skip(name, xid), walgate.skip(name, xid8), walgate.skip(name, bigint), walgate.skip(name, anyarray),
    walgate.undo(name, xid), walgate.undo(name, xid8), walgate.undo(name, bigint), walgate.undo(name, anyarray),
    walgate.undo(name, text);

CREATE FUNCTION walgate.approve(slot name, xid anyelement) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_approve';
COMMENT ON FUNCTION walgate.approve(name, anyelement) IS 'let pending transactions past the row limits';

CREATE FUNCTION walgate.skip(slot name, xid anyelement) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_skip';
COMMENT ON FUNCTION walgate.skip(name, anyelement) IS 'leave pending transactions out of the stream';

-- Replacing these two to add the default keeps their privileges.
CREATE OR REPLACE FUNCTION walgate.undo(slot name, xid anyelement, on_conflict text DEFAULT 'fail') RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';
COMMENT ON FUNCTION walgate.undo(name, anyelement, text) IS 'the script that reverses pending transactions';
CREATE OR REPLACE FUNCTION walgate.undo(slot name, xid text, on_conflict text DEFAULT 'fail') RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

CREATE FUNCTION walgate.history(slot name, row_type anyelement, since timestamptz, until timestamptz DEFAULT NULL)
    RETURNS TABLE (xid xid, commit_lsn pg_lsn, commit_time timestamptz, op text, old anyelement, new anyelement)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_history';

-- With no slot, these see all the WAL that the server can reach.
CREATE FUNCTION walgate.undo(xid anyelement, on_conflict text DEFAULT 'fail') RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';
COMMENT ON FUNCTION walgate.undo(anyelement, text) IS 'the script that reverses transactions';
CREATE FUNCTION walgate.undo(xid text, on_conflict text DEFAULT 'fail') RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

CREATE FUNCTION walgate.rescue(xid anyelement, on_conflict text DEFAULT 'fail')
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';
COMMENT ON FUNCTION walgate.rescue(anyelement, text) IS 'reverse transactions, in the calling transaction';
CREATE FUNCTION walgate.rescue(xid text, on_conflict text DEFAULT 'fail')
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';

CREATE FUNCTION walgate.history(row_type anyelement, since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL)
    RETURNS TABLE (xid xid, commit_lsn pg_lsn, commit_time timestamptz, op text, old anyelement, new anyelement)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_history';
COMMENT ON FUNCTION walgate.history(anyelement, timestamptz, timestamptz) IS 'each change to a table, with its old and new row';

CREATE FUNCTION walgate.as_of(row_type anyelement, moment timestamptz) RETURNS SETOF anyelement
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_as_of';
COMMENT ON FUNCTION walgate.as_of(anyelement, timestamptz) IS 'the rows that a table had at a moment';

CREATE FUNCTION walgate.changes(since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, tables text DEFAULT NULL)
    RETURNS TABLE (xid xid, commit_time timestamptz, relation text, op text, old jsonb, new jsonb)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_changes';
COMMENT ON FUNCTION walgate.changes IS 'each changed row of any table, as JSON';

CREATE FUNCTION walgate.log(since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL)
    RETURNS TABLE (
        xid xid, commit_time timestamptz, relation text, inserts bigint, updates bigint, deletes bigint, ddl text,
        role text, application_name text, client_addr inet, statement text, undoes xid[], undone_by xid
    )
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_log';
COMMENT ON FUNCTION walgate.log IS 'what each transaction changed, from all the WAL that the server can reach';

-- It writes with its caller's own privileges, so any role may call it.
CREATE FUNCTION walgate.run_undo(header text)
    RETURNS TABLE (undo_xid xid, relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_run_undo';
COMMENT ON FUNCTION walgate.run_undo IS 'apply the plan that a script of walgate.undo has loaded';

CREATE FUNCTION walgate.mask(slot name, columns text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mask';
COMMENT ON FUNCTION walgate.mask IS 'mask likely copies of masked columns like their originals';

CREATE FUNCTION walgate.expose(slot name, columns text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_expose';
COMMENT ON FUNCTION walgate.expose IS 'send in clear what a slot takes for copies of masked columns';

CREATE FUNCTION walgate.exposure_states()
    RETURNS TABLE (slot_name name, relation text, column_name name, in_clear boolean, treatment text)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_exposure_states';
COMMENT ON FUNCTION walgate.exposure_states IS 'the source of the view walgate.exposure';

CREATE VIEW walgate.exposure AS SELECT * FROM walgate.exposure_states();
COMMENT ON VIEW walgate.exposure IS 'each column that a slot of this database sends, and whether it is in clear';
GRANT SELECT ON walgate.exposure TO PUBLIC;

CREATE FUNCTION walgate.preserve() RETURNS timestamptz
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_preserve';
COMMENT ON FUNCTION walgate.preserve IS 'stop the past from being let go, and return how far it reaches';

CREATE FUNCTION walgate.release() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_release';
COMMENT ON FUNCTION walgate.release IS 'let go of the past that walgate.preserve holds';

CREATE FUNCTION walgate.protection_states()
    RETURNS TABLE (
        slot_name name, database name, protected boolean, reaches_back timestamptz, kept_bytes bigint, problems text[]
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_protection_states';
COMMENT ON FUNCTION walgate.protection_states IS 'the source of the view walgate.protection';

-- Where several slots protect a database, the view shows the one that does so best.
CREATE VIEW walgate.protection AS
    SELECT DISTINCT ON (database) database, protected, reaches_back, kept_bytes, problems
    FROM walgate.protection_states()
    ORDER BY database, protected DESC, reaches_back, slot_name;
COMMENT ON VIEW walgate.protection IS 'whether a rescue would work in each database, and how far back';
GRANT SELECT ON walgate.protection TO PUBLIC;

-- A role that may not see the mesh's problems gets nulls, as in a database with no mesh.
CREATE FUNCTION walgate.mesh_states() RETURNS TABLE (mesh_stopped bigint, mesh_problems bigint, mesh_conflicts bigint)
    LANGUAGE plpgsql ROWS 1 SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension JOIN pg_proc ON pronamespace = extnamespace
               WHERE extname = 'walgate_mesh' AND proname = 'figures' AND has_function_privilege(pg_proc.oid, 'EXECUTE')) THEN
        RETURN QUERY SELECT * FROM walgate_mesh.figures();
    END IF;
END $$;
COMMENT ON FUNCTION walgate.mesh_states IS 'a source of the view walgate.metrics';

-- A node of a mesh that has no slot still needs a row.
CREATE OR REPLACE VIEW walgate.metrics AS
    WITH slots AS (SELECT * FROM walgate.metric_states()), mesh AS (SELECT * FROM walgate.mesh_states())
    SELECT slot_name, active, paused, alerts, held_seconds, lag_seconds, undoable_seconds, retained_bytes,
           (SELECT server.safe_wal_size FROM pg_catalog.pg_replication_slots AS server
             WHERE server.slot_name OPERATOR(pg_catalog.=) state.slot_name) AS safe_wal_size,
           gate_bypassed, protected, problems, mesh_stopped, mesh_problems, mesh_conflicts
    FROM (
        TABLE slots UNION ALL SELECT 'walgate_mesh', 0, 0, 0, 0, 0, 0, 0, 0 FROM mesh WHERE NOT EXISTS (TABLE slots)
    ) AS state LEFT JOIN mesh ON true LEFT JOIN (
        SELECT slot_name, pg_catalog.min(protected::int)::bigint AS protected,
               pg_catalog.max(pg_catalog.cardinality(problems))::bigint AS problems
        FROM walgate.protection_states() GROUP BY slot_name
    ) AS protection USING (slot_name);

-- The view is replaced and not dropped, so it keeps its privileges and the views that use it.
ALTER FUNCTION walgate.alert_states() RENAME TO old_alert_states;
CREATE FUNCTION walgate.alert_states()
    RETURNS TABLE (
        slot_name name, xid xid, commit_time timestamptz, reason text, relation text, row_count bigint,
        role text, application_name text, client_addr inet, statement text, xids xid[], database name
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_alert_states';
COMMENT ON FUNCTION walgate.alert_states IS 'the source of the view walgate.alerts';
CREATE OR REPLACE VIEW walgate.alerts AS SELECT * FROM walgate.alert_states();
DROP FUNCTION walgate.old_alert_states();
