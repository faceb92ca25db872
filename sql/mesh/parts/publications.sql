-- What follows from a change to a publication or a subscription.

-- A table that is new on both nodes joins a subscription with no copy, so the rows that it got before it was published must be sent.
CREATE FUNCTION walgate_mesh.send_earlier_rows() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    added record;
    member regclass;
BEGIN
    FOR added IN SELECT prrelid, prpubid FROM pg_event_trigger_ddl_commands() JOIN pg_publication_rel ON oid = objid
                 WHERE classid = 'pg_publication_rel'::regclass AND NOT walgate_mesh.is_restoring()
    LOOP
        FOR member IN
            SELECT it FROM walgate_mesh.family(ARRAY[added.prrelid]) AS it JOIN pg_class ON oid = it AND relkind = 'r'
            WHERE (walgate_mesh.shape_of(it)).shape @> '{"is_born": true}' AND pg_relation_size(it) > 0
              AND it::oid NOT IN (SELECT relid FROM pg_publication, pg_get_publication_tables(pubname::text) WHERE oid <> added.prpubid)
        LOOP
            EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', member);
            PERFORM walgate_mesh.restate_rows(member, 'all');
        END LOOP;
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_send_earlier_rows ON ddl_command_end WHEN TAG IN ('ALTER PUBLICATION')
    EXECUTE FUNCTION walgate_mesh.send_earlier_rows();
ALTER EVENT TRIGGER walgate_mesh_send_earlier_rows ENABLE ALWAYS;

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
REVOKE ALL ON FUNCTION walgate_mesh.watch_linked FROM PUBLIC;
