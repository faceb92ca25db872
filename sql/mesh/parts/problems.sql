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
    SELECT 'unshared', relation::text, 'it is both published and subscribed to, so writes on two nodes can conflict',
           'Give it a primary key and share it on each node, or publish it only on the node that writes it.'
    FROM walgate_mesh.linked_tables() AS relation
    UNION ALL
    SELECT 'unpublished', oid::regclass::text, 'it is shared, but in no publication', 'Add it to the publication that has the other shared tables.'
    FROM pg_class WHERE relkind = 'r' AND oid IN (TABLE shared EXCEPT TABLE published) AND EXISTS (TABLE shared INTERSECT TABLE published)
    UNION ALL
    SELECT 'unsplit', relation::regclass::text, format('its sequences have been split for node %s, whose dump this is', notes->'number'->'node'),
           'Share it or its schema again, with this node''s number.'
    FROM shared, walgate_mesh.shape_of(relation) WHERE lower(notes->'number'->>'node') <> lower(walgate_mesh.node())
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
    RETURN QUERY SELECT * FROM walgate_mesh.failover_problems();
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
