\echo Use "CREATE EXTENSION walgate" to load this file. \quit

-- Every function but expect checks its caller's privileges itself, as the server's slot functions do.
-- None is STRICT: a null argument is an error, so that a mistaken call cannot pass for a done one.
GRANT USAGE ON SCHEMA walgate TO PUBLIC;

CREATE FUNCTION walgate.configure(slot name, VARIADIC options text[] DEFAULT '{}') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_configure';
COMMENT ON FUNCTION walgate.configure IS 'store name, value pairs of options for a slot';

CREATE FUNCTION walgate.reset(slot name, VARIADIC names text[] DEFAULT '{}') RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_reset';
COMMENT ON FUNCTION walgate.reset IS 'remove the named stored options of a slot, or all';

CREATE FUNCTION walgate.pause(slot name) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_pause';
COMMENT ON FUNCTION walgate.pause IS 'stop a slot''s stream before its next transaction';

CREATE FUNCTION walgate.resume(slot name) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_resume';
COMMENT ON FUNCTION walgate.resume IS 'end the pause of a slot';

-- anyelement takes a transaction ID as an xid, an xid8 or a number, or an array of those. A quoted
-- literal has no type to resolve anyelement with, so each function that takes one also has a text form.
CREATE FUNCTION walgate.approve(slot name, xid anyelement) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_approve';
COMMENT ON FUNCTION walgate.approve IS 'let pending transactions past the row limits';
CREATE FUNCTION walgate.approve(slot name, xid text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_approve';

CREATE FUNCTION walgate.skip(slot name, xid anyelement) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_skip';
COMMENT ON FUNCTION walgate.skip IS 'leave pending transactions out of the stream';
CREATE FUNCTION walgate.skip(slot name, xid text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_skip';

CREATE FUNCTION walgate.get_changes(slot name, VARIADIC options text[] DEFAULT '{}')
    RETURNS TABLE (lsn pg_lsn, xid xid, data text)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_get_changes';
COMMENT ON FUNCTION walgate.get_changes IS 'consume the changes that are due, without waiting';

CREATE FUNCTION walgate.peek_changes(slot name, VARIADIC options text[] DEFAULT '{}')
    RETURNS TABLE (lsn pg_lsn, xid xid, data text)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_peek_changes';
COMMENT ON FUNCTION walgate.peek_changes IS 'show the changes that are due, without waiting';

CREATE FUNCTION walgate.get_binary_changes(slot name, VARIADIC options text[] DEFAULT '{}')
    RETURNS TABLE (lsn pg_lsn, xid xid, data bytea)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_get_binary_changes';
COMMENT ON FUNCTION walgate.get_binary_changes IS 'as get_changes, for a binary format';

CREATE FUNCTION walgate.peek_binary_changes(slot name, VARIADIC options text[] DEFAULT '{}')
    RETURNS TABLE (lsn pg_lsn, xid xid, data bytea)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_peek_binary_changes';
COMMENT ON FUNCTION walgate.peek_binary_changes IS 'as peek_changes, for a binary format';

CREATE FUNCTION walgate.pending(slot name)
    RETURNS TABLE (
        xid xid, commit_lsn pg_lsn, commit_time timestamptz, origin text, relation text,
        inserts bigint, updates bigint, deletes bigint, truncated boolean
    )
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_pending';
COMMENT ON FUNCTION walgate.pending IS 'what each unconfirmed transaction did to each table';

CREATE FUNCTION walgate.undo(slot name, xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';
COMMENT ON FUNCTION walgate.undo(name, anyelement, text, text, text, text, text, text)
    IS 'the script that reverses pending transactions';
CREATE FUNCTION walgate.undo(slot name, xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

CREATE FUNCTION walgate.rescue(slot name, xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';
COMMENT ON FUNCTION walgate.rescue(name, anyelement, text, text, text, text, text, text)
    IS 'reverse pending transactions, in the calling transaction';
CREATE FUNCTION walgate.rescue(slot name, xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';

CREATE FUNCTION walgate.preview(slot name, xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, action text, key jsonb, old jsonb, new jsonb, now jsonb, conflict text, conflict_xid xid)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_preview';
COMMENT ON FUNCTION walgate.preview(name, anyelement, text, text, text, text, text, text)
    IS 'what a rescue of pending transactions would do to each row';
CREATE FUNCTION walgate.preview(slot name, xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, action text, key jsonb, old jsonb, new jsonb, now jsonb, conflict text, conflict_xid xid)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_preview';

-- It writes with its caller's own privileges, so any role may call it.
CREATE FUNCTION walgate.run_undo(header text)
    RETURNS TABLE (undo_xid xid, relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_run_undo';
COMMENT ON FUNCTION walgate.run_undo IS 'apply the plan that a script of walgate.undo has loaded';

CREATE FUNCTION walgate.history(slot name, row_type anyelement)
    RETURNS TABLE (xid xid, commit_lsn pg_lsn, commit_time timestamptz, op text, old anyelement, new anyelement)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_history';
COMMENT ON FUNCTION walgate.history IS 'each pending change to a table, with its old and new row';

CREATE FUNCTION walgate.as_of(slot name, row_type anyelement, moment timestamptz) RETURNS SETOF anyelement
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_as_of';
COMMENT ON FUNCTION walgate.as_of IS 'the rows that a table had at a moment';

CREATE FUNCTION walgate.history(slot name, row_type anyelement, since timestamptz, until timestamptz DEFAULT NULL)
    RETURNS TABLE (xid xid, commit_lsn pg_lsn, commit_time timestamptz, op text, old anyelement, new anyelement)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_history';

-- With no slot, these see all the WAL that the server can reach.
CREATE FUNCTION walgate.undo(xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';
COMMENT ON FUNCTION walgate.undo(anyelement, text, text, text, text, text, text)
    IS 'the script that reverses transactions';
CREATE FUNCTION walgate.undo(xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_undo';

CREATE FUNCTION walgate.rescue(xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';
COMMENT ON FUNCTION walgate.rescue(anyelement, text, text, text, text, text, text)
    IS 'reverse transactions, in the calling transaction';
CREATE FUNCTION walgate.rescue(xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_rescue';

CREATE FUNCTION walgate.preview(xid anyelement, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, action text, key jsonb, old jsonb, new jsonb, now jsonb, conflict text, conflict_xid xid)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_preview';
COMMENT ON FUNCTION walgate.preview(anyelement, text, text, text, text, text, text)
    IS 'what a rescue of transactions would do to each row';
CREATE FUNCTION walgate.preview(xid text, on_conflict text DEFAULT 'fail',
    tables text DEFAULT NULL, columns text DEFAULT NULL, exclude_columns text DEFAULT NULL,
    condition text DEFAULT NULL, counters text DEFAULT NULL)
    RETURNS TABLE (relation text, action text, key jsonb, old jsonb, new jsonb, now jsonb, conflict text, conflict_xid xid)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_preview';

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

CREATE FUNCTION walgate.tend() RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_tend';
COMMENT ON FUNCTION walgate.tend IS 'let go of the old WAL of this database''s slots that have keep';

CREATE FUNCTION walgate.slot_states()
    RETURNS TABLE (
        slot_name name, active boolean, paused boolean, held_xid xid, held_reason text,
        held_commit_time timestamptz, release_at timestamptz, retained_bytes bigint, options jsonb
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_slot_states';
COMMENT ON FUNCTION walgate.slot_states IS 'the source of the view walgate.slots';

CREATE VIEW walgate.slots AS
SELECT slot_name, active, paused, held_xid, held_reason, held_commit_time, release_at,
       retained_bytes,
       (SELECT server.safe_wal_size FROM pg_catalog.pg_replication_slots AS server
        WHERE server.slot_name OPERATOR(pg_catalog.=) state.slot_name) AS safe_wal_size,
       options
FROM walgate.slot_states() AS state;
COMMENT ON VIEW walgate.slots IS 'the gate and the stored options of each walgate slot';
GRANT SELECT ON walgate.slots TO PUBLIC;

CREATE FUNCTION walgate.expect(reason text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_expect';
COMMENT ON FUNCTION walgate.expect IS 'let the calling transaction past every slot''s limits';
REVOKE ALL ON FUNCTION walgate.expect FROM PUBLIC;

CREATE FUNCTION walgate.log(
    since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, tables text DEFAULT NULL, xids xid[] DEFAULT NULL
)
    RETURNS TABLE (
        xid xid, commit_time timestamptz, relation text, inserts bigint, updates bigint, deletes bigint, ddl text,
        role text, application_name text, client_addr inet, statement text, undoes xid[], undone_by xid
    )
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_log';
COMMENT ON FUNCTION walgate.log IS 'what each transaction changed, from all the WAL that the server can reach';

-- The weights only order the list. A deleted row counts twice an updated one, and a lost table like 5,000 rows.
CREATE FUNCTION walgate.accidents(since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, tables text DEFAULT NULL)
    RETURNS TABLE (
        rank bigint, xids xid[], first_commit timestamptz, last_commit timestamptz, changes jsonb,
        role text, application_name text, client_addr inet, statement text, is_rescue boolean, undone_by xid
    )
    LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off SET enable_nestloop = off SET work_mem = '32MB' AS $$
WITH partitions AS (
    SELECT format('%I.%I', nspname, relname) COLLATE "default" AS relation, pg_partition_root(pg_class.oid)::oid::text AS root
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE relispartition
), numbered AS (
    SELECT *, xid IS DISTINCT FROM lag(xid) OVER () AS is_first FROM walgate.log(since, until, tables) WITH ORDINALITY
), entries AS MATERIALIZED (
    -- Hashes stand for who did it and for what was done to which table, since they are far quicker to sort.
    SELECT ordinality AS n, xid, commit_time, relation, inserts, updates, deletes, ddl, role, application_name, client_addr, statement,
           undoes IS NOT NULL AS is_rescue, undone_by::text::bigint,
           hashtextextended(coalesce(role, ''), hashtextextended(coalesce(application_name, ''), coalesce(undone_by::text::bigint, 0))) AS author,
           hashtextextended(coalesce(root, relation, '') || coalesce(ddl, ''),
                            (inserts > 0)::int + (updates > 0)::int * 2 + (deletes > 0)::int * 4) AS part,
           is_first AND deletes > 0 AND inserts + updates = 0 AS is_first_delete,
           deletes * 2 + updates + inserts::float8 / 1000 AS row_harm,
           CASE WHEN ddl IS NULL THEN 0
                WHEN ddl = 'drop' AND relation ~ '^[a-z ]+ ' THEN 500
                WHEN ddl IN ('drop', 'truncate', 'drop column') THEN 10000
                WHEN ddl = 'rewrite' THEN 100
                WHEN ddl = 'alter' THEN 0.5
                ELSE 0.01 END::float8 AS ddl_harm
    FROM numbered LEFT JOIN partitions USING (relation)
    WHERE (ddl = 'create' AND relation IN ('extension walgate', 'schema walgate')) IS NOT TRUE
), transactions AS MATERIALIZED (
    -- After a delete, the rest of what a transaction does varies with its cascades.
    SELECT xid, min(n) AS n, min(commit_time) AS commit_time, sum(row_harm) AS row_harm, sum(ddl_harm) AS ddl_harm,
           min(author) # coalesce(min(part) FILTER (WHERE is_first_delete), sum(part >> 20)::bigint) AS shape,
           min(author) # hashtextextended(max(ddl) FILTER (WHERE ddl_harm >= 500), 0) AS loss, bool_or(is_rescue) AS is_rescue
    FROM entries GROUP BY xid
), repeats AS (
    SELECT shape, count(*)::float8 AS repeats FROM transactions WHERE ddl_harm > 0 GROUP BY shape
), kinds AS (
    -- Dropping one table after another is a job. Truncating the same one again and again is a routine.
    SELECT xid, n, commit_time, is_rescue, CASE WHEN repeats = 1 THEN coalesce(loss, shape) ELSE shape END AS kind,
           row_harm + coalesce(ddl_harm / repeats / repeats, 0) AS harm
    FROM transactions LEFT JOIN repeats USING (shape)
), pauses AS (
    SELECT *, coalesce(commit_time - lag(commit_time) OVER (PARTITION BY kind ORDER BY n) > '1 minute', true) AS follows_pause FROM kinds
), members AS MATERIALIZED (
    SELECT xid, n, commit_time, is_rescue, kind, harm,
           max(n) FILTER (WHERE follows_pause) OVER (PARTITION BY kind ORDER BY n ROWS UNBOUNDED PRECEDING) AS run
    FROM pauses
), runs AS (
    -- A long run is a job by itself. The short ones of a kind are one together, if there are enough of them.
    SELECT run,
           CASE WHEN count(*) < 5 AND count(*) OVER alike >= 5 THEN power(count(*) OVER alike, 2) ELSE count(*) OVER alike END AS recurrence,
           CASE WHEN count(*) >= 5 THEN run WHEN count(*) OVER alike >= 5 THEN min(run) OVER alike END AS job
    FROM members GROUP BY kind, run WINDOW alike AS (PARTITION BY kind, count(*) < 5)
), jobs AS (
    SELECT job, percentile_disc(0.75) WITHIN GROUP (ORDER BY harm) * 10 + 10 AS most
    FROM members JOIN runs USING (run) WHERE job IS NOT NULL GROUP BY job
), lined AS MATERIALIZED (
    -- A transaction that is far larger than the others of its job has a line of its own.
    SELECT xid, n, commit_time, harm, CASE WHEN harm <= most AND NOT is_rescue THEN job ELSE -n END AS line,
           CASE WHEN harm > most THEN 1 ELSE recurrence END AS recurrence
    FROM members JOIN runs USING (run) LEFT JOIN jobs USING (job)
), lines AS (
    -- Many small transactions are less likely an accident than one of their total size, and so is what recurs.
    SELECT line, array_agg(xid ORDER BY n) AS xids, min(commit_time) AS first_commit, max(commit_time) AS last_commit,
           sum(harm) / sqrt(count(*)) / max(recurrence) AS score
    FROM lined GROUP BY line
), objects AS (
    SELECT line, relation, ddl, sum(inserts) AS inserts, sum(updates) AS updates, sum(deletes) AS deletes,
           sum(row_harm + ddl_harm) AS harm, min(entries.n) AS n, min(role) AS role, min(application_name) AS application_name,
           min(client_addr) AS client_addr, min(statement) AS statement, bool_or(is_rescue) AS is_rescue, min(undone_by) AS undone_by
    FROM entries JOIN lined USING (xid) GROUP BY line, relation, ddl
), details AS (
    SELECT line, min(role) AS role, min(application_name) AS application_name, min(client_addr) AS client_addr,
           bool_or(is_rescue) AS is_rescue, min(undone_by) AS undone_by,
           (array_agg(statement ORDER BY harm DESC, n) FILTER (WHERE statement IS NOT NULL))[1] AS statement,
           jsonb_agg(jsonb_build_object('relation', relation, 'inserts', inserts, 'updates', updates, 'deletes', deletes, 'ddl', ddl)
                     ORDER BY harm DESC, n) AS changes
    FROM objects GROUP BY line
), steady AS (
    -- What goes on for nearly all of a long period is the application's ordinary work.
    SELECT greatest((max(last_commit) - min(first_commit)) * 0.9, '10 minutes') AS length FROM lines
)
SELECT row_number() OVER (
           ORDER BY CASE WHEN is_rescue OR undone_by IS NOT NULL THEN -1
                         WHEN last_commit - first_commit > (SELECT length FROM steady) THEN score / 1000
                         ELSE score END DESC,
                    last_commit DESC),
       xids, first_commit, last_commit, changes, role, application_name, client_addr, statement, is_rescue, undone_by::text::xid
FROM lines JOIN details USING (line) ORDER BY 1
$$;
COMMENT ON FUNCTION walgate.accidents IS 'the log with the likeliest accidents first, and each job as one row';

CREATE FUNCTION walgate.search(
    pattern text, since timestamptz DEFAULT NULL, until timestamptz DEFAULT NULL, tables text DEFAULT NULL
)
    RETURNS TABLE (
        xid xid, commit_time timestamptz, role text, application_name text, statement text,
        relation text, op text, key jsonb, column_name text, old jsonb, new jsonb
    )
    LANGUAGE sql SET search_path = pg_catalog, pg_temp SET jit = off AS $$
WITH found AS MATERIALIZED (
    SELECT changes.*, (
        SELECT min(key) FROM (SELECT * FROM jsonb_each_text(old) UNION ALL SELECT * FROM jsonb_each_text(new)) AS columns
        WHERE strpos(lower(value), lower(pattern)) > 0
    ) AS column_name
    FROM walgate.changes(since, until, tables) WITH ORDINALITY AS changes
    -- This cheap test passes every row that can match, unless JSON has to escape a part of the pattern.
    WHERE pattern ~ '["\\[:cntrl:]]' OR strpos(lower(concat(old, new)), lower(pattern)) > 0
), keys AS (
    SELECT format('%I.%I', nspname, relname) COLLATE "default" AS relation, array_agg(attname::text) AS names
    FROM pg_constraint JOIN pg_class ON pg_class.oid = conrelid JOIN pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
    WHERE contype = 'p' GROUP BY 1
), log AS MATERIALIZED (
    SELECT xid, min(commit_time) AS commit_time, min(role) AS role, min(application_name) AS application_name,
           min(statement) AS any_statement, min(statement) FILTER (WHERE strpos(lower(statement), lower(pattern)) > 0) AS statement
    FROM walgate.log(since, until, tables) GROUP BY xid
), matches AS (SELECT * FROM found WHERE column_name IS NOT NULL)
SELECT xid, coalesce(matches.commit_time, log.commit_time), role, application_name, coalesce(statement, any_statement), relation, op,
       (SELECT jsonb_object_agg(name, coalesce(new, old) -> name) FROM unnest(names) AS name), column_name, old, new
FROM log FULL JOIN matches USING (xid) LEFT JOIN keys USING (relation)
WHERE op IS NOT NULL OR statement IS NOT NULL
ORDER BY 2, ordinality
$$;
COMMENT ON FUNCTION walgate.search IS 'the changed rows and the recorded statements that contain some text';

CREATE FUNCTION walgate.authors(slot name)
    RETURNS TABLE (xid xid, role text, application_name text, client_addr inet, statement text)
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_authors';
COMMENT ON FUNCTION walgate.authors IS 'who ran the noted statements of the pending transactions';

CREATE FUNCTION walgate.alert_states()
    RETURNS TABLE (
        slot_name name, xid xid, commit_time timestamptz, reason text, relation text, row_count bigint,
        role text, application_name text, client_addr inet, statement text, xids xid[], database name
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_alert_states';
COMMENT ON FUNCTION walgate.alert_states IS 'the source of the view walgate.alerts';

CREATE VIEW walgate.alerts AS SELECT * FROM walgate.alert_states();
COMMENT ON VIEW walgate.alerts IS 'the pending transactions that a limit holds, or will hold';

CREATE FUNCTION walgate.metric_states()
    RETURNS TABLE (
        slot_name name, active bigint, paused bigint, alerts bigint, held_seconds float8, lag_seconds float8,
        undoable_seconds float8, retained_bytes bigint, gate_bypassed bigint, stopped bigint
    )
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_metric_states';
COMMENT ON FUNCTION walgate.metric_states IS 'the source of the view walgate.metrics';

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
CREATE VIEW walgate.metrics AS
    WITH slots AS (SELECT * FROM walgate.metric_states()), mesh AS (SELECT * FROM walgate.mesh_states())
    SELECT slot_name, active, paused, alerts, held_seconds, lag_seconds, undoable_seconds, retained_bytes,
           (SELECT server.safe_wal_size FROM pg_catalog.pg_replication_slots AS server
             WHERE server.slot_name OPERATOR(pg_catalog.=) state.slot_name) AS safe_wal_size,
           gate_bypassed, protected, problems, mesh_stopped, mesh_problems, mesh_conflicts, stopped
    FROM (
        TABLE slots UNION ALL SELECT 'walgate_mesh', 0, 0, 0, 0, 0, 0, 0, 0, 0 FROM mesh WHERE NOT EXISTS (TABLE slots)
    ) AS state LEFT JOIN mesh ON true LEFT JOIN (
        SELECT slot_name, pg_catalog.min(protected::int)::bigint AS protected,
               pg_catalog.max(pg_catalog.cardinality(problems))::bigint AS problems
        FROM walgate.protection_states() GROUP BY slot_name
    ) AS protection USING (slot_name);
COMMENT ON VIEW walgate.metrics IS 'each walgate slot in plain numbers, for monitoring';

-- Their functions admit only members of pg_monitor and roles with the REPLICATION attribute.
GRANT SELECT ON walgate.alerts, walgate.metrics TO PUBLIC;

CREATE FUNCTION walgate.snapshot(slot name, "table" regclass) RETURNS SETOF text
    LANGUAGE c COST 1000 AS 'MODULE_PATHNAME', 'walgate_snapshot';
COMMENT ON FUNCTION walgate.snapshot IS 'a table''s rows as read records, under the slot''s stored filters';

CREATE PROCEDURE walgate.backfill(slot name, "table" regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_backfill';
COMMENT ON PROCEDURE walgate.backfill IS 'put a table''s rows into the slot''s stream';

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

CREATE FUNCTION walgate.option_states()
    RETURNS TABLE (slot_name name, name text, value text, source text, entry text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'walgate_option_states';
COMMENT ON FUNCTION walgate.option_states IS 'the source of the view walgate.options';

CREATE VIEW walgate.options AS SELECT * FROM walgate.option_states();
COMMENT ON VIEW walgate.options IS 'the options in force for each slot, and where each comes from';
GRANT SELECT ON walgate.options TO PUBLIC;
