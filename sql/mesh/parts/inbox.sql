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
