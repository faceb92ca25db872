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
