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

-- It writes with its caller's own privileges, so any role may call it.
CREATE FUNCTION walgate.run_undo(header text)
    RETURNS TABLE (undo_xid xid, relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_run_undo';
COMMENT ON FUNCTION walgate.run_undo IS 'apply the plan that a script of walgate.undo has loaded';
