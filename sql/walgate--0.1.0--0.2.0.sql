\echo Use "ALTER EXTENSION walgate UPDATE" to load this file. \quit

-- These take an array of transaction IDs, of any type that the other forms take.
CREATE FUNCTION walgate.approve(slot name, xid anyarray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_approve';
CREATE FUNCTION walgate.skip(slot name, xid anyarray) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_skip';
CREATE FUNCTION walgate.undo(slot name, xid anyarray) RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

-- anyelement takes one transaction ID or an array. A quoted one has no type, and goes to the text form.
CREATE FUNCTION walgate.undo(slot name, xid anyelement, on_conflict text) RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';
CREATE FUNCTION walgate.undo(slot name, xid text, on_conflict text) RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

CREATE FUNCTION walgate.rescue(slot name, xid anyelement, on_conflict text DEFAULT 'fail')
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';
COMMENT ON FUNCTION walgate.rescue IS 'reverse pending transactions, in the calling transaction';
CREATE FUNCTION walgate.rescue(slot name, xid text, on_conflict text DEFAULT 'fail')
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';

CREATE FUNCTION walgate.history(slot name, row_type anyelement)
    RETURNS TABLE (xid xid, commit_lsn pg_lsn, commit_time timestamptz, op text, old anyelement, new anyelement)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_history';
COMMENT ON FUNCTION walgate.history IS 'each pending change to a table, with its old and new row';

CREATE FUNCTION walgate.as_of(slot name, row_type anyelement, moment timestamptz) RETURNS SETOF anyelement
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_as_of';
COMMENT ON FUNCTION walgate.as_of IS 'the rows that a table had at a moment';

CREATE FUNCTION walgate.tend() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_tend';
COMMENT ON FUNCTION walgate.tend IS 'let go of the old WAL of this database''s slots that have keep';

CREATE FUNCTION walgate.expect(reason text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_expect';
COMMENT ON FUNCTION walgate.expect IS 'let the calling transaction past every slot''s limits';
REVOKE ALL ON FUNCTION walgate.expect FROM PUBLIC;

CREATE FUNCTION walgate.authors(slot name)
    RETURNS TABLE (xid xid, role text, application_name text, client_addr inet, statement text)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_authors';
COMMENT ON FUNCTION walgate.authors IS 'who ran the noted statements of the pending transactions';

CREATE FUNCTION walgate.alert_states()
    RETURNS TABLE (
        slot_name name, xid xid, commit_time timestamptz, reason text, relation text, row_count bigint,
        role text, application_name text, client_addr inet, statement text, xids xid[]
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_alert_states';
COMMENT ON FUNCTION walgate.alert_states IS 'the source of the view walgate.alerts';

CREATE VIEW walgate.alerts AS SELECT * FROM walgate.alert_states();
COMMENT ON VIEW walgate.alerts IS 'the pending transactions that a limit holds, or will hold';

CREATE FUNCTION walgate.metric_states()
    RETURNS TABLE (
        slot_name name, active bigint, paused bigint, alerts bigint, held_seconds float8, lag_seconds float8,
        undoable_seconds float8, retained_bytes bigint, gate_bypassed bigint
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_metric_states';
COMMENT ON FUNCTION walgate.metric_states IS 'the source of the view walgate.metrics';

CREATE VIEW walgate.metrics AS
    SELECT slot_name, active, paused, alerts, held_seconds, lag_seconds, undoable_seconds, retained_bytes,
           (SELECT server.safe_wal_size FROM pg_catalog.pg_replication_slots AS server
             WHERE server.slot_name OPERATOR(pg_catalog.=) state.slot_name) AS safe_wal_size,
           gate_bypassed
    FROM walgate.metric_states() AS state;
COMMENT ON VIEW walgate.metrics IS 'each walgate slot in plain numbers, for monitoring';

-- Their functions admit only members of pg_monitor and roles with the REPLICATION attribute.
GRANT SELECT ON walgate.alerts, walgate.metrics TO PUBLIC;

CREATE FUNCTION walgate.snapshot(slot name, "table" regclass) RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_snapshot';
COMMENT ON FUNCTION walgate.snapshot IS 'a table''s rows as read records, under the slot''s stored filters';

CREATE PROCEDURE walgate.backfill(slot name, "table" regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_backfill';
COMMENT ON PROCEDURE walgate.backfill IS 'put a table''s rows into the slot''s stream';

CREATE FUNCTION walgate.option_states()
    RETURNS TABLE (slot_name name, name text, value text, source text, entry text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_option_states';
COMMENT ON FUNCTION walgate.option_states IS 'the source of the view walgate.options';

CREATE VIEW walgate.options AS SELECT * FROM walgate.option_states();
COMMENT ON VIEW walgate.options IS 'the options in force for each slot, and where each comes from';
GRANT SELECT ON walgate.options TO PUBLIC;
