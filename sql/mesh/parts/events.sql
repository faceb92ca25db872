-- The event triggers that follow DDL on shared tables.

-- A rewrite gives every row the time of the ALTER TABLE. The old times are read before it, and restated after it.
CREATE FUNCTION walgate_mesh.before_rewrite() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    "table" regclass := pg_event_trigger_table_rewrite_oid();
    -- Its bits: 1 for the persistence, 2 for a default, 4 for a conversion, and 8 for the access method.
    reason int := pg_event_trigger_table_rewrite_reason();
    known record;
    sequence record;
BEGIN
    SELECT * INTO known FROM walgate_mesh.shape_of("table");
    IF NOT walgate_mesh.has_trigger("table", 'shared') THEN
        -- A node that only reads the table goes by its keys' versions once there are several senders.
        IF reason & 4 > 0 AND (SELECT count(*) > 1 FROM pg_subscription_rel WHERE srrelid = "table")
           AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = "table" AND attname = ANY (walgate_mesh.key_of("table")) AND age(xmin) <= 0)
           AND walgate_mesh.has_versions("table") THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s cannot be rewritten along with a change to its key', "table"),
                DETAIL = 'Several subscriptions write it, and the versions of its keys would be forgotten.',
                HINT = 'Stop its writers on every node and let the links catch up. Then run SELECT walgate_mesh.prune(''0'') here, and try again.';
        END IF;
        RETURN;
    ELSIF reason & ~6 > 0 OR known.shape IS NULL THEN
        PERFORM walgate_mesh.refuse_migration("table", 'be rewritten', 'Its rows would lose the times by which conflicts are resolved.');
    ELSIF reason & 4 > 0 AND pg_relation_size("table") > 0
          AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = "table" AND known.shape->'key' ? attname AND age(xmin) <= 0) THEN
        PERFORM walgate_mesh.refuse_migration("table", 'be rewritten along with a change to its key', 'Its deleted keys would be forgotten.');
    END IF;
    -- A new serial column is filled from this node's share. The table cannot be read now, so this is not for split_sequence.
    FOR sequence IN
        SELECT seqrelid::regclass AS name, "of", seqstart + mod(mod(n - seqstart, "of") + "of", "of") AS start
        FROM walgate_mesh.sequences_of("table") AS used JOIN pg_sequence ON seqrelid = used.sequence,
             jsonb_to_record(known.notes->'number') AS it (node text, n int, "of" int)
        WHERE seqincrement = 1 AND "of" > 1 AND age(pg_sequence.xmin) <= 0 AND lower(node) = lower(walgate_mesh.node())
    LOOP
        CONTINUE WHEN pg_sequence_last_value(sequence.name) IS NOT NULL;
        EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s START WITH %s RESTART', sequence.name, sequence.of, sequence.start);
    END LOOP;
    -- The rows are matched by their order, so the rewrite must start at the first.
    PERFORM set_config('synchronize_seqscans', 'off', true), walgate_mesh.remember_writers("table"), set_config('walgate_mesh.rewrites',
        (coalesce(nullif(current_setting('walgate_mesh.rewrites', true), ''), '{}')::jsonb || jsonb_build_object("table"::oid, reason))::text, true);
END $$;
CREATE EVENT TRIGGER walgate_mesh_before_rewrite ON table_rewrite EXECUTE FUNCTION walgate_mesh.before_rewrite();
ALTER EVENT TRIGGER walgate_mesh_before_rewrite ENABLE ALWAYS;

CREATE FUNCTION walgate_mesh.follow_tables(tables oid[], created oid[], has_altered_type bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    member regclass;
    source record;
BEGIN
    FOR member IN SELECT walgate_mesh.family(tables) LOOP
        IF has_altered_type OR walgate_mesh.is_restoring() THEN
            NULL;
        ELSIF walgate_mesh.has_trigger(member, 'shared') THEN
            PERFORM walgate_mesh.equip(member, NULL);
        ELSE
            -- ENABLE TRIGGER ALL has made it an ordinary trigger, which an apply worker does not fire.
            IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = member AND tgname = 'walgate_mesh_linked' AND tgenabled <> 'R') THEN
                EXECUTE format('ALTER TABLE %s ENABLE REPLICA TRIGGER walgate_mesh_linked', member);
            END IF;
            SELECT true AS is_parent, (walgate_mesh.shape_of(inhparent)).notes->'number' AS number INTO source FROM pg_inherits
            WHERE inhrelid = member AND walgate_mesh.has_trigger(inhparent, 'shared')
            UNION ALL
            SELECT false, number FROM walgate_mesh.schemas JOIN pg_namespace ON nspname = schema JOIN pg_class ON relnamespace = pg_namespace.oid
            WHERE pg_class.oid = member AND walgate_mesh.is_ordinary(member) AND (member = ANY (created) OR walgate_mesh.has_trigger(member, 'keyless'))
            ORDER BY 1 DESC LIMIT 1;
            CONTINUE WHEN NOT FOUND;
            IF NOT source.is_parent AND walgate_mesh.lists_migrations(member) THEN
                PERFORM walgate_mesh.keep_local(member);
            ELSIF source.is_parent OR walgate_mesh.key_of(member) IS NOT NULL THEN
                PERFORM walgate_mesh.share_one(member, source.number);
            ELSIF member = ANY (created) THEN
                PERFORM walgate_mesh.await_key(member);
            END IF;
        END IF;
        PERFORM walgate_mesh.follow(member, has_altered_type => has_altered_type) WHERE walgate_mesh.has_trigger(member, 'shape');
    END LOOP;
END $$;

CREATE FUNCTION walgate_mesh.keep_shared() RETURNS event_trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    tables oid[];
    created oid[];
BEGIN
    IF current_setting('walgate_mesh.is_busy', true) = 'on' THEN
        RETURN;
    END IF;
    SELECT array_agg(objid) FILTER (WHERE classid = 'pg_class'::regclass),
           array_agg(objid) FILTER (WHERE command_tag IN ('CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO'))
    INTO tables, created FROM pg_event_trigger_ddl_commands() WHERE NOT in_extension;
    IF TG_TAG = 'ALTER SEQUENCE' THEN
        tables := ARRAY(SELECT relation FROM walgate_mesh.column_sequences WHERE sequence = ANY (tables) AND walgate_mesh.has_trigger(relation, 'shape'));
    ELSIF TG_TAG = 'ALTER SCHEMA' THEN
        tables := ARRAY(SELECT tgrelid FROM pg_trigger JOIN pg_class ON pg_class.oid = tgrelid
                        WHERE tgname = 'walgate_mesh_shape' AND relnamespace IN (SELECT objid FROM pg_event_trigger_ddl_commands()));
    ELSIF TG_TAG = 'ALTER TYPE' THEN
        tables := ARRAY(SELECT DISTINCT tgrelid FROM pg_trigger JOIN pg_attribute ON attrelid = tgrelid
                        WHERE tgname = 'walgate_mesh_shape' AND (atttypid >= 16384 OR (SELECT reloftype <> 0 FROM pg_class WHERE oid = tgrelid)));
    END IF;
    PERFORM walgate_mesh.follow_tables(tables, created, TG_TAG = 'ALTER TYPE');
END $$;
CREATE EVENT TRIGGER walgate_mesh_keep_shared ON ddl_command_end WHEN TAG IN (
    'CREATE TABLE', 'CREATE TABLE AS', 'SELECT INTO', 'ALTER TABLE', 'ALTER INDEX', 'CREATE SCHEMA', 'ALTER SCHEMA', 'ALTER SEQUENCE', 'ALTER TYPE'
) EXECUTE FUNCTION walgate_mesh.keep_shared();
ALTER EVENT TRIGGER walgate_mesh_keep_shared ENABLE ALWAYS;

-- Only this event tells a column that is dropped and added again from one that has stayed.
CREATE FUNCTION walgate_mesh.follow_drops() RETURNS event_trigger
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    it record;
BEGIN
    FOR it IN SELECT objid, array_agg(address_names[3]) AS names FROM pg_event_trigger_dropped_objects()
              WHERE object_type = 'table column' AND walgate_mesh.has_trigger(objid, 'shape') GROUP BY objid
    LOOP
        PERFORM walgate_mesh.follow(it.objid, it.names);
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_follow_drops ON sql_drop EXECUTE FUNCTION walgate_mesh.follow_drops();
ALTER EVENT TRIGGER walgate_mesh_follow_drops ENABLE ALWAYS;

CREATE FUNCTION walgate_mesh.list_dropped() RETURNS event_trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text[];
BEGIN
    FOR name IN SELECT address_names[1:2] FROM pg_event_trigger_dropped_objects()
                WHERE object_type = 'trigger' AND address_names[3] = 'walgate_mesh_shape'
                INTERSECT SELECT address_names FROM pg_event_trigger_dropped_objects() WHERE object_type = 'table'
    LOOP
        INSERT INTO walgate_mesh.dropped VALUES (name);
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_list_dropped ON sql_drop EXECUTE FUNCTION walgate_mesh.list_dropped();
ALTER EVENT TRIGGER walgate_mesh_list_dropped ENABLE ALWAYS;
REVOKE ALL ON FUNCTION walgate_mesh.list_dropped FROM PUBLIC;
