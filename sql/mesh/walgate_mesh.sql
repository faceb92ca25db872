\echo Use "CREATE EXTENSION walgate_mesh" to load this file. \quit

-- The schema's owner could replace what the event triggers and apply workers use.
DO $$ BEGIN
    IF NOT (SELECT rolsuper FROM pg_catalog.pg_namespace JOIN pg_catalog.pg_roles ON pg_roles.oid = nspowner WHERE nspname = 'walgate_mesh') THEN
        RAISE insufficient_privilege USING MESSAGE = 'schema "walgate_mesh" belongs to a role that is not a superuser',
            HINT = 'Drop or rename it. The extension makes its own.';
    END IF;
END $$;
GRANT USAGE ON SCHEMA walgate_mesh TO PUBLIC;

CREATE TABLE walgate_mesh.inbox (parcel bytea);
COMMENT ON TABLE walgate_mesh.inbox IS 'takes what a slot with relay-to adds to its stream, and stays empty';

-- The library reads and writes these four by the places of their columns and the names of their indexes.
CREATE TABLE walgate_mesh.paths (xid bigint NOT NULL, node text NOT NULL, lsn pg_lsn, commit_time timestamptz, path json);
CREATE INDEX paths_xid ON walgate_mesh.paths (xid);
CREATE INDEX paths_commit_time ON walgate_mesh.paths (commit_time);
COMMENT ON TABLE walgate_mesh.paths IS 'where each applied transaction comes from; see origin_of';

CREATE TABLE walgate_mesh.tombstones (hash bigint NOT NULL, relation bigint NOT NULL, key bytea NOT NULL);
CREATE INDEX tombstones_hash ON walgate_mesh.tombstones (hash);
COMMENT ON TABLE walgate_mesh.tombstones IS 'the keys that have been deleted from shared tables';

CREATE TABLE walgate_mesh.conflicts (
    resolved_at timestamptz NOT NULL, relation text NOT NULL, key jsonb NOT NULL, kind text NOT NULL,
    kept jsonb, lost jsonb, kept_node text, kept_time timestamptz, lost_node text, lost_time timestamptz
);
COMMENT ON TABLE walgate_mesh.conflicts IS 'each conflict that this node has resolved';

CREATE TABLE walgate_mesh.horizon (pruned_before timestamptz NOT NULL, accepts_from timestamptz NOT NULL);
COMMENT ON TABLE walgate_mesh.horizon IS 'how far prune has gone, and the oldest write that is applied in spite of that';

CREATE FUNCTION walgate_mesh.receive() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_receive';
REVOKE ALL ON FUNCTION walgate_mesh.receive FROM PUBLIC;
CREATE TRIGGER receive BEFORE INSERT ON walgate_mesh.inbox FOR EACH ROW EXECUTE FUNCTION walgate_mesh.receive();
ALTER TABLE walgate_mesh.inbox ENABLE ALWAYS TRIGGER receive;

CREATE FUNCTION walgate_mesh.note_write() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_note_write';

-- The real pgoutput sends another server's rows of these tables under FOR ALL TABLES. Such a
-- publication also refuses a DELETE on a table with no replica identity.
CREATE FUNCTION walgate_mesh.ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{paths, tombstones, conflicts, horizon}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER ignore BEFORE INSERT OR UPDATE OR DELETE ON walgate_mesh.%1$I
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.ignore();
                        ALTER TABLE walgate_mesh.%1$I ENABLE REPLICA TRIGGER ignore, REPLICA IDENTITY FULL', name);
    END LOOP;
END $$;

-- A subscription silently drops the rows of a table that it has not copied yet. The inbox has nothing
-- to copy and must miss no row, so it is marked as ready in every subscription.
CREATE FUNCTION walgate_mesh.open_inbox() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CALL walgate_mesh.mark_inbox_ready();
END $$;
CREATE PROCEDURE walgate_mesh.mark_inbox_ready() LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE pg_subscription_rel SET srsubstate = 'r' WHERE srrelid = 'walgate_mesh.inbox'::regclass AND srsubstate <> 'r';
    INSERT INTO pg_subscription_rel (srsubid, srrelid, srsubstate)
    SELECT oid, 'walgate_mesh.inbox'::regclass, 'r' FROM pg_subscription
    WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
      AND oid NOT IN (SELECT srsubid FROM pg_subscription_rel WHERE srrelid = 'walgate_mesh.inbox'::regclass);
$$;
REVOKE ALL ON ROUTINE walgate_mesh.open_inbox, walgate_mesh.mark_inbox_ready FROM PUBLIC;
CALL walgate_mesh.mark_inbox_ready();
CREATE EVENT TRIGGER walgate_mesh_open_inbox ON ddl_command_end WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION')
    EXECUTE FUNCTION walgate_mesh.open_inbox();
ALTER EVENT TRIGGER walgate_mesh_open_inbox ENABLE ALWAYS;

-- A rewrite gives every row the time of the ALTER TABLE, which would beat the writes that are on their way.
CREATE FUNCTION walgate_mesh.refuse_rewrite() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = pg_event_trigger_table_rewrite_oid() AND tgname = 'walgate_mesh_shared') THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('shared table %s cannot be rewritten', pg_event_trigger_table_rewrite_oid()::regclass),
            DETAIL = 'Its rows would lose the times by which conflicts are resolved.',
            HINT = 'Stop its writers on every node and let the links catch up. Then unshare, alter and share it on each.';
    END IF;
END $$;
CREATE EVENT TRIGGER walgate_mesh_refuse_rewrite ON table_rewrite EXECUTE FUNCTION walgate_mesh.refuse_rewrite();
ALTER EVENT TRIGGER walgate_mesh_refuse_rewrite ENABLE ALWAYS;

-- A new partition does not inherit the replica identity, and ENABLE TRIGGER ALL turns ALWAYS off.
CREATE FUNCTION walgate_mesh.keep_shared() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part regclass;
    is_enabled bool;
BEGIN
    FOR part, is_enabled IN
        SELECT DISTINCT pg_class.oid, own.tgenabled = 'A' FROM pg_event_trigger_ddl_commands() AS command
        JOIN pg_trigger AS shared ON command.classid = 'pg_class'::regclass AND shared.tgrelid = command.objid AND shared.tgname = 'walgate_mesh_shared'
        LEFT JOIN LATERAL pg_partition_tree(shared.tgrelid) AS tree ON true
        JOIN pg_class ON pg_class.oid = coalesce(tree.relid, shared.tgrelid) AND relkind = 'r'
        JOIN pg_trigger AS own ON own.tgrelid = pg_class.oid AND own.tgname = shared.tgname
        WHERE relreplident <> 'f' OR own.tgenabled <> 'A'
    LOOP
        -- On PostgreSQL 14 only a superuser may name a partition's trigger.
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL%s', part,
                       CASE WHEN NOT is_enabled THEN ', ENABLE ALWAYS TRIGGER walgate_mesh_shared' END);
        RAISE NOTICE 'shared table % keeps REPLICA IDENTITY FULL and its trigger walgate_mesh_shared', part;
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_keep_shared ON ddl_command_end WHEN TAG IN ('CREATE TABLE', 'ALTER TABLE', 'CREATE SCHEMA')
    EXECUTE FUNCTION walgate_mesh.keep_shared();
ALTER EVENT TRIGGER walgate_mesh_keep_shared ENABLE ALWAYS;

CREATE FUNCTION walgate_mesh.node() RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(btrim(coalesce(current_setting('walgate.node', true), current_setting('cluster_name')), E' \t\r\n'), '')
$$;
COMMENT ON FUNCTION walgate_mesh.node IS 'this server''s name in a path';

CREATE FUNCTION walgate_mesh.origin_of(xmin xid, OUT node text, OUT path text[], OUT commit_time timestamptz)
    LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    origin oid;
    stored record;
BEGIN
    SELECT it.timestamp, it.roident INTO commit_time, origin FROM pg_xact_commit_timestamp_origin($1) AS it;
    IF origin = 0 THEN
        SELECT walgate_mesh.node(), '{}' INTO node, path;
        RETURN;
    END IF;
    SELECT * INTO stored FROM walgate_mesh.paths AS it WHERE it.xid = $1::text::bigint AND origin <> 0
    ORDER BY it.commit_time DESC LIMIT 1;
    IF FOUND THEN
        node := stored.node;
        commit_time := nullif(coalesce(stored.commit_time, commit_time), '-infinity');
        path := CASE WHEN stored.path IS NOT NULL THEN ARRAY(SELECT hop->>'node' FROM json_array_elements(stored.path) AS hop)
                     WHEN node = walgate_mesh.node() THEN '{}' ELSE ARRAY[node] END;
    ELSIF commit_time >= ALL (SELECT pruned_before FROM walgate_mesh.horizon) THEN
        -- An origin that is no subscription's belongs to a writer on this server.
        SELECT coalesce(subname, walgate_mesh.node()), array_remove(ARRAY[subname::text], NULL) INTO node, path
        FROM pg_replication_origin LEFT JOIN pg_subscription ON roname = 'pg_' || pg_subscription.oid WHERE roident = origin;
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.origin_of IS 'the node that first wrote a row version, and the nodes that it has passed';

CREATE FUNCTION walgate_mesh.share("table" regclass) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    problem text;
    remedy text;
    part regclass;
BEGIN
    IF "table" IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'argument "table" must not be null';
    END IF;
    SELECT it.problem, it.remedy INTO problem, remedy FROM pg_class, LATERAL (VALUES
        (1, relkind NOT IN ('r', 'p') OR relpersistence <> 'p' OR relnamespace = 'walgate_mesh'::regnamespace,
         'it is not a table that can be replicated', 'Share an ordinary, logged table.'),
        (2, NOT current_setting('track_commit_timestamp')::bool,
         'this server does not keep commit timestamps', 'Set track_commit_timestamp = on, and restart.'),
        (3, walgate_mesh.node() IS NULL, 'this server has no node name', 'Set walgate.node to a name that no other server has.'),
        (4, NOT EXISTS (SELECT FROM pg_index WHERE indrelid = "table" AND indisprimary AND indimmediate AND NOT indisexclusion),
         'it has no primary key, or a deferrable or temporal one', format('Run ALTER TABLE %s ADD PRIMARY KEY (...).', "table")),
        (5, current_setting('server_version_num')::int < 180000 AND EXISTS (
             SELECT FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
             WHERE conrelid = "table" AND contype = 'p' AND attgenerated <> ''),
         'its primary key has a generated column, which is not replicated', 'Use ALTER COLUMN ... DROP EXPRESSION, or another key.')
    ) AS it (rank, applies, problem, remedy) WHERE oid = "table" AND applies ORDER BY rank LIMIT 1;
    SELECT oid INTO part FROM pg_class WHERE relkind = 'r' AND relreplident <> 'f'
       AND (oid = "table" OR oid IN (SELECT relid FROM pg_partition_tree("table")));
    IF problem IS NULL AND part IS NOT NULL THEN
        problem := 'an update would not carry its whole row';
        remedy := format('Run ALTER TABLE %s REPLICA IDENTITY FULL.', part);
    END IF;
    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot share %s: %s', "table", problem), HINT = remedy;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = "table" AND tgname = 'walgate_mesh_shared') THEN
        EXECUTE format('CREATE TRIGGER walgate_mesh_shared AFTER INSERT OR UPDATE OR DELETE ON %1$s
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.note_write();
                        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER walgate_mesh_shared', "table");
    END IF;
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = "table" AND (indisunique OR indisexclusion) AND indimmediate AND NOT indisprimary) THEN
        RAISE NOTICE 'a conflict on another constraint of % than its primary key will stop the subscription', "table";
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.share IS 'resolve conflicts on a table: the last write to a key wins';

CREATE FUNCTION walgate_mesh.unshare("table" regclass) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('DROP TRIGGER IF EXISTS walgate_mesh_shared ON %s', "table");
END $$;
COMMENT ON FUNCTION walgate_mesh.unshare IS 'replicate this node''s writes to a table as any subscription does';

CREATE FUNCTION walgate_mesh.split_sequence(sequence regclass, n int, "of" int) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings pg_sequence;
    direction int;
    drawn numeric;
    used record;
BEGIN
    IF n BETWEEN 1 AND "of" IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no node number %s of %s', n, "of"),
            HINT = 'Give this node''s number from 1 up, and the most nodes that there will ever be.';
    END IF;
    SELECT * INTO settings FROM pg_sequence WHERE seqrelid = sequence;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a sequence', coalesce(sequence::text, 'null')),
            HINT = 'For a serial or identity column, give pg_get_serial_sequence(''table'', ''column'').';
    END IF;
    direction := sign(settings.seqincrement);
    -- This also makes nextval wait, and drops the values that sessions have cached.
    EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s NO CYCLE', sequence, direction * "of");
    EXECUTE format('SELECT last_value::numeric * $1 - (NOT is_called)::int FROM %s', sequence) INTO drawn USING direction;
    -- Rows that were copied or replicated here have values that this sequence never gave.
    FOR used IN
        SELECT attrelid::regclass AS relation, attname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        -- A domain has its base type's output function.
        WHERE typoutput = ANY ('{int2out, int4out, int8out, numeric_out}'::regproc[]) AND (attrelid, attnum) IN (
            SELECT refobjid, refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = sequence AND refclassid = 'pg_class'::regclass
            UNION SELECT adrelid, adnum FROM pg_depend JOIN pg_attrdef ON pg_attrdef.oid = objid
            WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = sequence)
    LOOP
        EXECUTE format('SELECT greatest($1, floor(%s(%I)::numeric * $2)) FROM %s',
                       CASE direction WHEN 1 THEN 'max' ELSE 'min' END, used.attname, used.relation) INTO drawn USING drawn, direction;
    END LOOP;
    drawn := direction * (drawn + 1 + mod(mod(n - drawn - 1, "of") + "of", "of"));
    IF drawn NOT BETWEEN settings.seqmin AND settings.seqmax THEN
        RAISE sequence_generator_limit_exceeded USING MESSAGE = format('sequence %s has no value left for this node', sequence),
            HINT = 'Give the column and the sequence a wider type.';
    END IF;
    -- With the start moved too, RESTART IDENTITY stays within this node's share.
    EXECUTE format('ALTER SEQUENCE %s START WITH %s RESTART', sequence, drawn);
END $$;
COMMENT ON FUNCTION walgate_mesh.split_sequence IS 'make this node draw values that no other node draws';

CREATE FUNCTION walgate_mesh.prune(age interval) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := clock_timestamp() - age;
BEGIN
    IF cutoff <= clock_timestamp() IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the age must not be null or negative',
            HINT = 'Give more than the longest delay or outage of any link, such as ''7 days''.';
    END IF;
    -- A subscription has this lock while it resolves conflicts.
    LOCK TABLE walgate_mesh.horizon IN EXCLUSIVE MODE;
    DELETE FROM walgate_mesh.horizon WHERE pruned_before < cutoff;
    INSERT INTO walgate_mesh.horizon SELECT cutoff, cutoff WHERE NOT EXISTS (SELECT FROM walgate_mesh.horizon);
    DELETE FROM walgate_mesh.tombstones WHERE pg_xact_commit_timestamp(xmin) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.paths WHERE coalesce(commit_time, pg_xact_commit_timestamp(xmin)) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.conflicts WHERE resolved_at < cutoff;
END $$;
COMMENT ON FUNCTION walgate_mesh.prune IS 'forget the paths, conflicts and deleted keys that are older';
REVOKE ALL ON FUNCTION walgate_mesh.prune FROM PUBLIC;

-- Problems. Each source is a function with the columns of the view.

-- A worker's error rolls its transaction back, so the library leaves it in a file.
CREATE FUNCTION walgate_mesh.last_error(worker text, OUT lsn pg_lsn, OUT message text, OUT hint text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT field[1]::pg_lsn, field[2], nullif(field[3], '')
    FROM string_to_array(pg_read_file('pg_stat_tmp/walgate_stop_' || worker, 0, 65536, true), E'\x1f') AS field
$$;

-- A failing worker is restarted every few seconds. Its error stands until a worker has got past that commit.
CREATE FUNCTION walgate_mesh.stopped_links() RETURNS TABLE (kind text, object text, problem text, hint text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH link AS (
        SELECT oid, subname, subenabled FROM pg_subscription
        WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database()) AND NOT pg_is_in_recovery()
    )
    SELECT 'stopped', subname::text,
           concat_ws(': ', CASE WHEN NOT subenabled THEN 'it is disabled' WHEN error.lsn IS NULL THEN 'it has no worker' END, error.message),
           coalesce(error.hint, CASE WHEN subenabled THEN 'See the server''s log.' ELSE format('Run ALTER SUBSCRIPTION %I ENABLE.', subname) END)
    FROM link
    CROSS JOIN LATERAL (SELECT count(pid) AS workers, max(latest_end_lsn) AS reached FROM pg_stat_subscription
                        WHERE subid = link.oid AND relid IS NULL) AS now
    LEFT JOIN pg_replication_origin_status ON external_id = 'pg_' || link.oid
    LEFT JOIN LATERAL walgate_mesh.last_error(link.oid::text) AS error
           ON (reached > error.lsn OR (error.lsn > '0/0' AND remote_lsn > error.lsn)) IS NOT TRUE
    WHERE NOT subenabled OR workers = 0 OR error.lsn IS NOT NULL
    UNION ALL
    SELECT 'stopped', subname::text, format('the first copy of %s fails: %s', srrelid::regclass, message), coalesce(hint, 'See the server''s log.')
    FROM link JOIN pg_subscription_rel ON srsubid = link.oid AND srsubstate NOT IN ('r', 's')
    JOIN LATERAL walgate_mesh.last_error(format('%s_sync_%s', link.oid, srrelid)) ON message IS NOT NULL
$$;

-- The sequences that a column draws from, or that belong to it.
CREATE VIEW walgate_mesh.column_sequences AS
    SELECT seqrelid::regclass AS sequence, relation::regclass, number FROM pg_catalog.pg_sequence JOIN (
        SELECT objid, refobjid, refobjsubid FROM pg_catalog.pg_depend
        WHERE classid = 'pg_catalog.pg_class'::regclass AND refclassid = classid AND refobjsubid > 0
        UNION SELECT refobjid, adrelid, adnum FROM pg_catalog.pg_depend JOIN pg_catalog.pg_attrdef ON pg_attrdef.oid = objid
        WHERE classid = 'pg_catalog.pg_attrdef'::regclass AND refclassid = 'pg_catalog.pg_class'::regclass
    ) AS used (sequence, relation, number) ON sequence = seqrelid;
GRANT SELECT ON walgate_mesh.column_sequences TO PUBLIC;

CREATE FUNCTION walgate_mesh.table_problems() RETURNS TABLE (kind text, object text, problem text, hint text)
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    WITH shared AS (SELECT tgrelid AS relation FROM pg_trigger WHERE tgname = 'walgate_mesh_shared'),
         published AS (SELECT DISTINCT relid AS relation FROM pg_publication, pg_get_publication_tables(pubname::text))
    SELECT 'unshared', relation::regclass::text, 'it is both published and subscribed to, so writes on two nodes can conflict',
           'Give it a primary key and share it on each node, or publish it only on the node that writes it.'
    FROM published JOIN pg_class ON pg_class.oid = relation AND relnamespace <> 'walgate_mesh'::regnamespace
    WHERE relation IN (SELECT srrelid FROM pg_subscription_rel) AND relation NOT IN (TABLE shared)
    UNION ALL
    SELECT 'unsplit', seqrelid::regclass::text,
           CASE WHEN abs(seqincrement) = 1 THEN 'a shared table draws from it, and other nodes draw the same values'
                ELSE 'it has been set to a value outside this node''s share' END,
           format('Run SELECT walgate_mesh.split_sequence(%L, n, of) with this node''s number.', seqrelid::regclass)
    FROM pg_sequence
    WHERE seqrelid IN (SELECT sequence FROM walgate_mesh.column_sequences JOIN shared USING (relation))
      AND CASE WHEN abs(seqincrement) = 1 THEN true
               WHEN NOT pg_is_in_recovery() THEN mod(pg_sequence_last_value(seqrelid)::numeric - seqstart, seqincrement) <> 0 END
$$;

CREATE FUNCTION walgate_mesh.problem_states() RETURNS TABLE (kind text, object text, problem text, hint text)
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY SELECT * FROM walgate_mesh.stopped_links();
    RETURN QUERY SELECT * FROM walgate_mesh.table_problems();
END $$;
COMMENT ON FUNCTION walgate_mesh.problem_states IS 'the source of the view walgate_mesh.problems';

CREATE VIEW walgate_mesh.problems AS SELECT * FROM walgate_mesh.problem_states();
COMMENT ON VIEW walgate_mesh.problems IS 'what keeps this node from ending equal to the others';

CREATE FUNCTION walgate_mesh.figures(OUT stopped bigint, OUT problems bigint, OUT conflicts bigint)
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FILTER (WHERE kind = 'stopped'), count(*), (SELECT count(*) FROM walgate_mesh.conflicts) FROM walgate_mesh.problems
$$;
COMMENT ON FUNCTION walgate_mesh.figures IS 'the mesh''s columns of the view walgate.metrics';

-- An error's message can quote a value, as a statement in pg_stat_activity can.
REVOKE ALL ON FUNCTION walgate_mesh.last_error, walgate_mesh.stopped_links, walgate_mesh.table_problems,
    walgate_mesh.problem_states, walgate_mesh.figures FROM PUBLIC;
GRANT EXECUTE ON FUNCTION walgate_mesh.problem_states, walgate_mesh.figures TO pg_monitor;
GRANT SELECT ON walgate_mesh.problems TO pg_monitor;
