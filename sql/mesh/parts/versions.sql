-- The versions of keys whose rows do not tell them. The library reads and writes these tables as it does the tombstones.

CREATE TABLE walgate_mesh.versions (
    hash bigint NOT NULL, relation bigint NOT NULL, key bytea NOT NULL, node text NOT NULL, lsn pg_lsn NOT NULL, commit_time timestamptz NOT NULL
);
CREATE INDEX versions_hash ON walgate_mesh.versions (hash);
COMMENT ON TABLE walgate_mesh.versions IS 'the last write to each key whose row may not tell it';

-- In each tenth of a second, a first node's first transaction to change a table that is not shared, and who sent it.
CREATE TABLE walgate_mesh.arrivals (period timestamptz NOT NULL, node text NOT NULL, lsn pg_lsn NOT NULL, relation bigint NOT NULL, sender text NOT NULL);
CREATE INDEX arrivals_period ON walgate_mesh.arrivals (period);
COMMENT ON TABLE walgate_mesh.arrivals IS 'what shows that a transaction arrives by a second route';

-- Timeline 0 stands for a restore. A row has either timelines or a doubt, which is at 0/0 after an undo,
-- at 0/1 once the subscription has gained a publication or a table, and at 0/2 after a seed from another node's dump.
CREATE TABLE walgate_mesh.continuity (
    subscription bigint NOT NULL, timeline bigint, sender_timeline bigint, mended_through pg_lsn, doubted_at pg_lsn,
    sender text, since timestamptz NOT NULL DEFAULT clock_timestamp()
);
COMMENT ON TABLE walgate_mesh.continuity IS 'where each subscription was last known to be in step with its sender';

-- A dump has this row, so a restored database has an older one beside its own.
CREATE TABLE walgate_mesh.installation (node text, since timestamptz NOT NULL);
COMMENT ON TABLE walgate_mesh.installation IS 'the node that this database belongs to, and since when it records its own writes';
INSERT INTO walgate_mesh.installation VALUES (walgate_mesh.node(), clock_timestamp());
SELECT pg_catalog.pg_extension_config_dump('walgate_mesh.installation', '');
GRANT SELECT ON walgate_mesh.installation TO PUBLIC;

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{versions, arrivals, continuity, installation}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER ignore BEFORE INSERT OR UPDATE OR DELETE ON walgate_mesh.%1$I
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.ignore();
                        ALTER TABLE walgate_mesh.%1$I ENABLE REPLICA TRIGGER ignore, REPLICA IDENTITY FULL', name);
    END LOOP;
END $$;

CREATE FUNCTION walgate_mesh.version_of("table" regclass, writer xid, VARIADIC key "any")
    RETURNS TABLE (node text, lsn pg_lsn, commit_time timestamptz) LANGUAGE c STABLE ROWS 1 AS 'MODULE_PATHNAME', 'walgate_mesh_version_of';
CREATE FUNCTION walgate_mesh.save_version("table" regclass, node text, lsn pg_lsn, commit_time timestamptz, is_deleted bool, VARIADIC key "any")
    RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_save_version';
CREATE FUNCTION walgate_mesh.begin_mend(peer text, lsn pg_lsn) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_begin_mend';

CREATE FUNCTION walgate_mesh.is_shared(part oid) RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part AND tgname = 'walgate_mesh_shared')
$$;

-- The key columns of an index, with the operator by which two rows clash in each.
CREATE FUNCTION walgate_mesh.index_columns(index oid) RETURNS TABLE (nth bigint, number smallint, expression text, operator text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nth, indkey[nth - 1],
           format('(%s)%s', pg_get_indexdef(indexrelid, nth::int, false), ' COLLATE ' || nullif(indcollation[nth - 1], 0)::regcollation),
           format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname)
    FROM pg_index CROSS JOIN unnest(indclass::oid[]) WITH ORDINALITY AS it (class, nth)
    JOIN pg_opclass ON pg_opclass.oid = class
    JOIN pg_operator ON pg_operator.oid = coalesce(
        (SELECT conexclop[nth] FROM pg_constraint WHERE conindid = indexrelid AND conrelid = indrelid AND conexclop IS NOT NULL),
        (SELECT amopopr FROM pg_amop WHERE (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3)))
    WHERE indexrelid = index
$$;

CREATE FUNCTION walgate_mesh.key_columns(part oid) RETURNS TABLE (nth bigint, name text, type oid, type_name text, operator text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nth, attname::text, atttypid, format_type(atttypid, atttypmod), operator
    FROM pg_index CROSS JOIN walgate_mesh.index_columns(indexrelid) JOIN pg_attribute ON attrelid = indrelid AND attnum = number
    WHERE indrelid = part AND indisprimary AND indimmediate
$$;

CREATE FUNCTION walgate_mesh.has_versions(part oid) RETURNS bool LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM walgate_mesh.versions WHERE relation = part::bigint)
        OR EXISTS (SELECT FROM walgate_mesh.tombstones WHERE relation = part::bigint)
$$;

-- pg_repack makes its copy under the snapshot that this runs in. The library notes the writes that follow.
CREATE FUNCTION walgate_mesh.keep_versions() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part regclass;
    key record;
BEGIN
    FOR part IN
        SELECT tgrelid
        FROM pg_event_trigger_ddl_commands() AS command
        JOIN pg_trigger ON command.schema_name = 'repack' AND tgname = 'repack_trigger' AND object_identity = 'repack.table_' || tgrelid
        WHERE walgate_mesh.is_shared(tgrelid) OR tgrelid IN (SELECT srrelid FROM pg_subscription_rel)
    LOOP
        SELECT string_agg('t.' || quote_ident(name), ', ' ORDER BY nth) AS columns, string_agg('key_' || nth, ', ' ORDER BY nth) AS names,
               string_agg(format('key_%s %s', nth, type_name), ', ' ORDER BY nth) AS types
        INTO key FROM walgate_mesh.key_columns(part);
        CONTINUE WHEN key.columns IS NULL OR NOT current_setting('track_commit_timestamp')::bool;
        -- Any owner can make these objects, and planning a query of its table runs its code.
        EXECUTE format('SELECT count(walgate_mesh.save_version($1, node, lsn, commit_time, false, %s))
                        FROM walgate_mesh.as_owner($1, ''SELECT 1'', $2, reads_only => true) AS (node text, lsn pg_lsn, commit_time timestamptz, %s)
                        WHERE commit_time >= ALL (SELECT pruned_before FROM walgate_mesh.horizon)', key.names, key.types)
        USING part, format('SELECT v.*, %2$s FROM ONLY %1$s AS t, walgate_mesh.version_of(%1$L, t.xmin, %2$s) AS v', part, key.columns);
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_keep_versions ON ddl_command_end WHEN TAG IN ('CREATE TABLE AS')
    EXECUTE FUNCTION walgate_mesh.keep_versions();
ALTER EVENT TRIGGER walgate_mesh_keep_versions ENABLE ALWAYS;
REVOKE ALL ON FUNCTION walgate_mesh.begin_mend, walgate_mesh.keep_versions FROM PUBLIC;
