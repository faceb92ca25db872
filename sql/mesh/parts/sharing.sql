-- Sharing a table or a schema, and keeping a table local.

CREATE FUNCTION walgate_mesh.refuse_unsplit() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('shared table %s draws its key from a sequence that is not split', TG_RELID::regclass),
        DETAIL = 'Another node would draw the same key, and one of the two rows would be lost.',
        HINT = format('Run SELECT walgate_mesh.share(%L, n, of) with this node''s number, and the most nodes that there will ever be.', TG_RELID::regclass);
END $$;

-- Gives one table all that a shared one has, or gives it back: ENABLE TRIGGER ALL turns ALWAYS off.
CREATE FUNCTION walgate_mesh.equip("table" regclass, number jsonb) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    class pg_class := (SELECT pg_class FROM pg_class WHERE oid = "table");
    is_new bool := NOT walgate_mesh.has_trigger("table", 'shared');
    is_born bool := is_new AND (SELECT age(xmin) <= 0 FROM pg_type WHERE oid = class.reltype);
    names text[] := (pg_identify_object_as_address('pg_class'::regclass, "table", 0)).object_names;
    known record;
BEGIN
    IF is_new THEN
        PERFORM walgate_mesh.drop_triggers("table", 'keyless', 'linked', 'local');
        EXECUTE format('CREATE TRIGGER walgate_mesh_shared AFTER ' || CASE class.relkind
                           WHEN 'p' THEN 'TRUNCATE ON %s EXECUTE FUNCTION walgate_mesh.ignore()'
                           ELSE 'INSERT OR UPDATE OR DELETE ON %s FOR EACH ROW EXECUTE FUNCTION walgate_mesh.note_write()' END, "table");
    END IF;
    IF class.relkind = 'r' AND (SELECT tgenabled <> 'A' FROM pg_trigger WHERE tgrelid = "table" AND tgname = 'walgate_mesh_shared') THEN
        EXECUTE format('ALTER TABLE %s ENABLE ALWAYS TRIGGER walgate_mesh_shared', "table");
    END IF;
    IF class.relkind = 'r' AND class.relreplident <> 'f' THEN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', "table");
    END IF;
    SELECT * INTO known FROM walgate_mesh.shape_of("table");
    PERFORM walgate_mesh.set_shape("table", coalesce(known.shape, jsonb_build_object(
        'since', (extract(epoch FROM clock_timestamp()) * 1000000)::bigint, 'is_born', is_born,
        'predecessors', (SELECT count(*) FROM walgate_mesh.dropped WHERE name = names AND is_born),
        'columns', walgate_mesh.columns_of("table"), 'key', coalesce(walgate_mesh.key_of("table"), '{}'), 'migrations', '[]'::jsonb
    )), coalesce(known.notes, jsonb_build_object('name', names)) || jsonb_strip_nulls(jsonb_build_object('number', number)));
    IF is_new AND class.relkind = 'r' AND lower(number->>'node') IS DISTINCT FROM lower(walgate_mesh.node()) THEN
        -- Following the table drops this again, unless it is needed.
        EXECUTE format('CREATE OR REPLACE TRIGGER walgate_mesh_unsplit BEFORE INSERT ON %s
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.refuse_unsplit()', "table");
    END IF;
END $$;

-- Shares one table. A child that has no primary key gets its parent's.
CREATE FUNCTION walgate_mesh.share_one("table" regclass, number jsonb) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    parent_key text[] := (SELECT min(walgate_mesh.key_of(inhparent)) FROM pg_inherits
                          WHERE inhrelid = "table" AND walgate_mesh.has_trigger(inhparent, 'shared'));
    problem text;
    remedy text;
BEGIN
    IF parent_key IS NOT NULL AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = "table" AND indisprimary) THEN
        EXECUTE format('ALTER TABLE ONLY %s ADD PRIMARY KEY (%s)', "table", (SELECT string_agg(quote_ident(it), ', ') FROM unnest(parent_key) AS it));
        RAISE NOTICE 'table % gets the primary key of its shared parent', "table";
    END IF;
    SELECT it.problem, it.remedy INTO problem, remedy FROM pg_class, LATERAL (VALUES
        (1, relkind NOT IN ('r', 'p') OR relpersistence <> 'p' OR relnamespace = 'walgate_mesh'::regnamespace,
         'it is not a table that can be replicated', 'Share an ordinary, logged table.'),
        (2, NOT current_setting('track_commit_timestamp')::bool,
         'this server does not keep commit timestamps', 'Set track_commit_timestamp = on, and restart.'),
        (3, walgate_mesh.node() IS NULL, 'this server has no node name', 'Set walgate.node to a name that no other server has.'),
        (4, walgate_mesh.key_of("table") IS NULL,
         'it has no primary key, or a deferrable or temporal one', format('Run ALTER TABLE %s ADD PRIMARY KEY (...).', "table")),
        (5, current_setting('server_version_num')::int < 180000 AND EXISTS (
             SELECT FROM pg_attribute WHERE attrelid = "table" AND attname = ANY (walgate_mesh.key_of("table")) AND attgenerated <> ''),
         'its primary key has a generated column, which is not replicated', 'Use ALTER COLUMN ... DROP EXPRESSION, or another key.')
    ) AS it (rank, applies, problem, remedy) WHERE oid = "table" AND applies ORDER BY rank LIMIT 1;
    IF problem IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot share %s: %s', "table", problem), HINT = remedy;
    END IF;
    PERFORM walgate_mesh.equip("table", number);
END $$;

CREATE FUNCTION walgate_mesh.await_key("table" regclass) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('CREATE OR REPLACE TRIGGER walgate_mesh_keyless AFTER TRUNCATE ON %s EXECUTE FUNCTION walgate_mesh.ignore()', "table");
    RAISE WARNING 'table % is not shared until it has a primary key', "table";
END $$;

CREATE FUNCTION walgate_mesh.number(n int, "of" int) RETURNS jsonb LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF num_nulls(n, "of") < 2 AND n BETWEEN 1 AND "of" IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no node number %s of %s', n, "of"),
            HINT = 'Give this node''s number from 1 up, and the most nodes that there will ever be.';
    END IF;
    RETURN CASE WHEN n IS NOT NULL THEN jsonb_build_object('node', walgate_mesh.node(), 'n', n, 'of', "of") END;
END $$;

-- The event triggers ignore the commands that run while walgate_mesh.is_busy is set.
CREATE FUNCTION walgate_mesh.share("table" regclass, n int DEFAULT NULL, "of" int DEFAULT NULL) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    number jsonb := walgate_mesh.number(n, "of");
    members regclass[];
BEGIN
    IF "table" IS NULL THEN
        RAISE null_value_not_allowed USING MESSAGE = 'argument "table" must not be null';
    END IF;
    members := "table" || ARRAY(SELECT it FROM walgate_mesh.family(ARRAY["table"]) AS it WHERE it <> "table");
    PERFORM walgate_mesh.share_one(it, number) FROM unnest(members) AS it;
    PERFORM walgate_mesh.split_sequence(sequence, n, "of")
    FROM (SELECT DISTINCT sequence FROM unnest(members) AS it, walgate_mesh.sequences_of(it)) AS used WHERE n IS NOT NULL;
    PERFORM walgate_mesh.follow(it) FROM unnest(members) AS it;
    IF EXISTS (SELECT FROM pg_index WHERE indrelid = "table" AND (indisunique OR indisexclusion) AND indimmediate AND NOT indisprimary) THEN
        RAISE NOTICE 'a conflict on another constraint of % than its primary key will stop the subscription', "table";
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.share(regclass, int, int) IS 'resolve conflicts on a table: the last write to a key wins';

-- The tables that sharing a schema covers: no extension's own, and none that is not replicated.
CREATE FUNCTION walgate_mesh.is_ordinary("table" regclass) RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relkind IN ('r', 'p') AND relpersistence = 'p'
           AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = "table" AND deptype = 'e')
    FROM pg_class WHERE oid = "table"
$$;

-- A link cannot leave one table out of a TRUNCATE.
CREATE FUNCTION walgate_mesh.refuse_truncation() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s is kept local, but a TRUNCATE would reach the other nodes', TG_RELID::regclass),
        HINT = 'Use DELETE.';
END $$;

CREATE FUNCTION walgate_mesh.keep_local("table" regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET walgate_mesh.is_busy = on AS $$
DECLARE
    member regclass;
BEGIN
    IF walgate_mesh.is_ordinary("table") IS NOT TRUE
       OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = "table" AND walgate_mesh.has_trigger(inhparent, 'shared')) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot keep %s local', coalesce("table"::text, 'null')),
            HINT = 'Name an ordinary, logged table that has no shared parent.';
    END IF;
    PERFORM walgate_mesh.unshare("table");
    FOR member IN SELECT walgate_mesh.family(ARRAY["table"]) LOOP
        EXECUTE format('CREATE OR REPLACE TRIGGER walgate_mesh_local BEFORE TRUNCATE ON %1$s EXECUTE FUNCTION walgate_mesh.refuse_truncation();
                        ALTER TABLE %1$s ENABLE ALWAYS TRIGGER walgate_mesh_local', member);
    END LOOP;
END $$;
COMMENT ON FUNCTION walgate_mesh.keep_local IS 'send this node''s writes to a table over no link';

-- A tool that found another node's migrations in its table would not run them here.
CREATE FUNCTION walgate_mesh.lists_migrations("table" regclass) RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT lower(relname) IN ('django_migrations', 'alembic_version', 'schema_migrations', 'ar_internal_metadata', 'flyway_schema_history',
                              'databasechangelog', 'databasechangeloglock', '_prisma_migrations', 'knex_migrations', 'knex_migrations_lock',
                              'sequelizemeta', '__efmigrationshistory', 'goose_db_version', '_sqlx_migrations', '__diesel_schema_migrations')
    FROM pg_class WHERE oid = "table"
$$;

CREATE FUNCTION walgate_mesh.share_schema(schema regnamespace, n int, "of" int) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text := (SELECT nspname FROM pg_namespace WHERE oid = share_schema.schema);
    member regclass;
BEGIN
    IF name ~ '^(pg_|information_schema$|walgate(_mesh)?$)' THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot share schema %s: it belongs to the server or to walgate', schema),
            HINT = 'Share a schema of your own.';
    END IF;
    DELETE FROM walgate_mesh.schemas AS it WHERE it.schema = name AND n IS NOT NULL;
    INSERT INTO walgate_mesh.schemas SELECT name, walgate_mesh.number(n, "of") WHERE NOT EXISTS (SELECT FROM walgate_mesh.schemas AS it WHERE it.schema = name);
    FOR member IN SELECT walgate_mesh.family(ARRAY(SELECT oid FROM pg_class WHERE relnamespace = schema AND walgate_mesh.is_ordinary(oid))) LOOP
        CONTINUE WHEN EXISTS (SELECT FROM pg_inherits JOIN pg_class ON oid = inhparent
                              WHERE inhrelid = member AND relnamespace = schema AND walgate_mesh.has_trigger(inhparent, 'shared'));
        CONTINUE WHEN walgate_mesh.has_trigger(member, 'local');
        IF walgate_mesh.lists_migrations(member) AND NOT walgate_mesh.has_trigger(member, 'shared') THEN
            PERFORM walgate_mesh.keep_local(member);
            RAISE NOTICE 'table % lists migrations, so it is kept local', member;
        ELSIF walgate_mesh.key_of(member) IS NULL THEN
            PERFORM walgate_mesh.await_key(member);
        ELSE
            PERFORM walgate_mesh.share(member, n, "of");
        END IF;
    END LOOP;
    PERFORM walgate_mesh.split_sequences(ARRAY(SELECT oid FROM pg_class WHERE relnamespace = schema AND relkind = 'S'), walgate_mesh.number(n, "of"));
END $$;

CREATE FUNCTION walgate_mesh.unshare("table" regclass) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM walgate_mesh.drop_triggers(it, 'shared', 'shape', 'unsplit', 'keyless', 'linked') FROM walgate_mesh.family(ARRAY["table"]) AS it;
END $$;
COMMENT ON FUNCTION walgate_mesh.unshare(regclass) IS 'replicate this node''s writes to a table as any subscription does';

-- These three look a name up by the caller's search_path. It is a table's, or else a schema's, or a schema's followed by ".*".
CREATE FUNCTION walgate_mesh.schema_named(name text) RETURNS regnamespace LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN name OPERATOR(pg_catalog.~) '[.][*] *$' THEN pg_catalog.regexp_replace(name, '[.][*] *$', '')::pg_catalog.regnamespace
                WHEN pg_catalog.to_regclass(name) IS NULL AND pg_catalog.cardinality(pg_catalog.parse_ident(name, false)) OPERATOR(pg_catalog.=) 1
                THEN pg_catalog.to_regnamespace(name) END
$$;

CREATE FUNCTION walgate_mesh.share(name text, n int DEFAULT NULL, "of" int DEFAULT NULL) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF walgate_mesh.schema_named(name) IS NULL THEN
        PERFORM walgate_mesh.share(name::pg_catalog.regclass, n, "of");
    ELSE
        PERFORM walgate_mesh.share_schema(walgate_mesh.schema_named(name), n, "of");
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.share(text, int, int) IS 'share a table, or a schema''s present and future tables';

CREATE FUNCTION walgate_mesh.unshare(name text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    named pg_catalog.oid := walgate_mesh.schema_named(name);
BEGIN
    IF named IS NULL THEN
        PERFORM walgate_mesh.unshare(name::pg_catalog.regclass);
    ELSE
        DELETE FROM walgate_mesh.schemas USING pg_catalog.pg_namespace
        WHERE oid OPERATOR(pg_catalog.=) named AND nspname OPERATOR(pg_catalog.=) schema;
        PERFORM walgate_mesh.unshare(oid::pg_catalog.regclass) FROM pg_catalog.pg_class WHERE relnamespace OPERATOR(pg_catalog.=) named;
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.unshare(text) IS 'unshare a table, or a schema''s tables';
