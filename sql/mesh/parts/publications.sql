-- What follows from a change to a publication or a subscription.

-- The publications that each link from this database reads. Null for one that has yet to connect.
CREATE FUNCTION walgate_mesh.link_publications() RETURNS TABLE (publications text[])
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('walgate.options') IS NULL THEN
        RETURN QUERY SELECT NULL::text[] FROM pg_replication_slots WHERE database = current_database();
        RETURN;
    END IF;
    RETURN QUERY
    SELECT (SELECT array_agg(coalesce(replace(part[1], '""', '"'), lower(part[2])))
            FROM regexp_matches(link.names, '"((?:[^"]|"")*)"|([^\s,"]+)', 'g') AS part)
    FROM (SELECT min(it.value) FILTER (WHERE it.name = 'publication_names')
          FROM walgate.options AS it JOIN pg_replication_slots USING (slot_name) WHERE pg_replication_slots.database = current_database()
          GROUP BY slot_name HAVING bool_or(it.name = 'relay-to')) AS link (names);
END $$;

-- Each way in which a publication has the table: its own row of the catalog, or one that lists the table, an ancestor or
-- the schema of either. That row and its publication are found through pg_depend, as PostgreSQL 14 cannot publish a schema.
CREATE FUNCTION walgate_mesh.publications_of("table" regclass) RETURNS TABLE (name text, publication oid, entry oid, is_inherited bool)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT pubname::text, oid, oid, false FROM pg_publication WHERE puballtables
    UNION
    SELECT pubname::text, pg_publication.oid, listed.objid, pg_class.oid <> "table"
    FROM (SELECT "table" UNION SELECT relid FROM pg_partition_ancestors("table")) AS member (relation)
    JOIN pg_class ON pg_class.oid = relation
    CROSS JOIN LATERAL (VALUES ('pg_class'::regclass, pg_class.oid), ('pg_namespace', relnamespace)) AS subject (catalog, id)
    JOIN pg_depend AS listed ON (listed.refclassid, listed.refobjid) = (catalog, id)
     AND listed.classid IN ('pg_publication_rel'::regclass, to_regclass('pg_publication_namespace'))
    JOIN pg_depend AS owned ON (owned.classid, owned.objid, owned.refclassid) = (listed.classid, listed.objid, 'pg_publication'::regclass)
    JOIN pg_publication ON pg_publication.oid = owned.refobjid
$$;

-- A partition, or a table that is new on both nodes, joins a subscription with no copy. So when a link
-- starts to carry one, the rows that it has by then must be sent.
CREATE FUNCTION walgate_mesh.send_earlier_rows() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    objects oid[] := ARRAY(SELECT objid FROM pg_event_trigger_ddl_commands()
                           WHERE NOT in_extension AND (classid <> 'pg_publication'::regclass OR TG_TAG = 'CREATE PUBLICATION'));
    is_attachment bool := TG_TAG = 'ALTER TABLE';
    member regclass;
BEGIN
    IF objects = '{}' OR current_setting('walgate_mesh.is_busy', true) = 'on' OR walgate_mesh.is_restoring() THEN
        RETURN;
    END IF;
    FOR member IN
        SELECT oid FROM pg_class WHERE relkind = 'r' AND oid IN (
            SELECT walgate_mesh.family(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (objects) AND age(xmin) <= 0))::oid WHERE is_attachment
            UNION ALL SELECT tgrelid FROM pg_trigger WHERE tgname = 'walgate_mesh_shape' AND NOT is_attachment
        ) AND (walgate_mesh.shape_of(oid)).shape @> CASE WHEN relispartition THEN '{}' ELSE '{"is_born": true}' END::jsonb ORDER BY oid
    LOOP
        CONTINUE WHEN NOT EXISTS (
            SELECT FROM walgate_mesh.link_publications() AS link, LATERAL (
                SELECT bool_or(is_new), bool_or(NOT is_new AND link.publications IS NOT NULL)
                FROM (SELECT *, CASE WHEN is_attachment THEN is_inherited ELSE objects && ARRAY[publication, entry] END AS is_new
                      FROM walgate_mesh.publications_of(member) WHERE name = ANY (link.publications) IS NOT FALSE) AS ways
            ) AS it (has_joined, was_carried) WHERE has_joined AND NOT was_carried);
        -- PostgreSQL 14's pgoutput remembers that a table is not published until a publication changes.
        UPDATE pg_publication SET pubname = pubname
        WHERE is_attachment AND current_setting('server_version_num')::int < 150000
          AND oid IN (SELECT publication FROM walgate_mesh.publications_of(member));
        PERFORM walgate_mesh.restate_rows(member, 'all');
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_send_earlier_rows ON ddl_command_end WHEN TAG IN ('CREATE PUBLICATION', 'ALTER PUBLICATION', 'ALTER TABLE')
    EXECUTE FUNCTION walgate_mesh.send_earlier_rows();
ALTER EVENT TRIGGER walgate_mesh_send_earlier_rows ENABLE ALWAYS;

-- The sender cannot know when a subscription gains a publication. Without a copy, a new table of that would join
-- with its next row, and lack the earlier ones.
CREATE FUNCTION walgate_mesh.watch_publications() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
DECLARE
    link record;
BEGIN
    IF TG_EVENT = 'ddl_command_start' THEN
        PERFORM set_config('walgate_mesh.publications', coalesce(jsonb_object_agg(oid, subpublications), '{}')::text, true)
        FROM walgate_mesh.subscriptions();
        RETURN;
    END IF;
    FOR link IN
        SELECT oid, subname FROM walgate_mesh.subscriptions() AS it
        WHERE oid IN (SELECT objid FROM pg_event_trigger_ddl_commands())
          AND NOT to_jsonb(subpublications) <@ (nullif(current_setting('walgate_mesh.publications', true), '')::jsonb -> oid::text)
          AND NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = it.oid AND srsubstate = 'i' AND age(xmin) <= 0)
          AND EXISTS (SELECT FROM pg_trigger WHERE tgname = 'walgate_mesh_shared')
    LOOP
        INSERT INTO walgate_mesh.continuity (subscription, doubted_at) VALUES (link.oid::bigint, '0/1');
        RAISE WARNING 'subscription "%" is not sent the earlier rows of the publication that it has gained', link.subname
            USING HINT = format('Run CALL walgate_mesh.mend(%L).', link.subname);
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_note_publications ON ddl_command_start WHEN TAG IN ('ALTER SUBSCRIPTION')
    EXECUTE FUNCTION walgate_mesh.watch_publications();
CREATE EVENT TRIGGER walgate_mesh_watch_publications ON ddl_command_end WHEN TAG IN ('ALTER SUBSCRIPTION')
    EXECUTE FUNCTION walgate_mesh.watch_publications();
ALTER EVENT TRIGGER walgate_mesh_note_publications ENABLE ALWAYS;
ALTER EVENT TRIGGER walgate_mesh_watch_publications ENABLE ALWAYS;
REVOKE ALL ON FUNCTION walgate_mesh.watch_publications FROM PUBLIC;

-- The tables that this node both publishes and subscribes to, and does not share.
CREATE FUNCTION walgate_mesh.linked_tables() RETURNS SETOF regclass LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT srrelid FROM pg_subscription_rel JOIN pg_class ON oid = srrelid AND relnamespace <> 'walgate_mesh'::regnamespace
    INTERSECT SELECT relid FROM pg_publication, pg_get_publication_tables(pubname::text)
    EXCEPT SELECT tgrelid FROM pg_trigger WHERE tgname IN ('walgate_mesh_shared', 'walgate_mesh_local')
$$;

-- If two nodes updated a row of such a table at once, each would end with the other's value. The trigger stops the link instead.
CREATE FUNCTION walgate_mesh.watch_linked() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    member regclass;
BEGIN
    FOR member IN SELECT oid FROM pg_class WHERE oid IN (SELECT walgate_mesh.linked_tables()) AND relkind = 'r'
                  AND NOT walgate_mesh.has_trigger(oid, 'linked') AND current_setting('track_commit_timestamp')::bool
    LOOP
        EXECUTE format('CREATE TRIGGER walgate_mesh_linked AFTER UPDATE OR DELETE ON %1$s FOR EACH ROW EXECUTE FUNCTION walgate_mesh.check_linked();
                        ALTER TABLE %1$s ENABLE REPLICA TRIGGER walgate_mesh_linked', member);
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_watch_linked ON ddl_command_end
    WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION', 'CREATE PUBLICATION', 'ALTER PUBLICATION') EXECUTE FUNCTION walgate_mesh.watch_linked();
ALTER EVENT TRIGGER walgate_mesh_watch_linked ENABLE ALWAYS;
REVOKE ALL ON FUNCTION walgate_mesh.link_publications, walgate_mesh.send_earlier_rows, walgate_mesh.watch_linked FROM PUBLIC;
