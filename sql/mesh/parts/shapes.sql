-- What the catalog says of a table, and the shape that is kept of it.
--
-- The triggers of a table say what it is to the mesh. No partition inherits one, so any table can be attached or detached.
--   walgate_mesh_shared   It is shared.
--   walgate_mesh_shape    Its arguments are the table's shape, which links carry, and notes that stay on this node.
--   walgate_mesh_unsplit  It is shared, but draws its key from a sequence that is not split.
--   walgate_mesh_keyless  It is in a shared schema, and will be shared once it has a primary key.
--   walgate_mesh_linked   It is not shared, but is both published and subscribed to.
--   walgate_mesh_local    No link carries its rows.

CREATE TABLE walgate_mesh.schemas (schema text PRIMARY KEY, number jsonb);
COMMENT ON TABLE walgate_mesh.schemas IS 'the schemas whose new tables are shared';

CREATE TABLE walgate_mesh.dropped (name text[] NOT NULL);
COMMENT ON TABLE walgate_mesh.dropped IS 'the shared tables that have been dropped';

-- The library reads and writes this one as it does the tombstones.
CREATE TABLE walgate_mesh.restatements (hash bigint NOT NULL, relation bigint NOT NULL, key bytea NOT NULL, version json NOT NULL);
CREATE INDEX restatements_hash ON walgate_mesh.restatements (hash);
ALTER TABLE walgate_mesh.restatements ALTER version SET STORAGE PLAIN;
COMMENT ON TABLE walgate_mesh.restatements IS 'the versions of the rows that have been restated';

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{schemas, dropped, restatements}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER ignore BEFORE INSERT OR UPDATE OR DELETE ON walgate_mesh.%1$I
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.ignore();
                        ALTER TABLE walgate_mesh.%1$I ENABLE REPLICA TRIGGER ignore, REPLICA IDENTITY FULL', name);
    END LOOP;
END $$;
SELECT pg_catalog.pg_extension_config_dump('walgate_mesh.schemas', '');
SELECT pg_catalog.pg_extension_config_dump('walgate_mesh.dropped', '');

CREATE FUNCTION walgate_mesh.require_schema_owner() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT pg_has_role(coalesce((SELECT nspowner FROM pg_namespace WHERE nspname = coalesce(NEW.schema, OLD.schema)),
                                (SELECT relowner FROM pg_class WHERE oid = TG_RELID)), 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of schema %I', coalesce(NEW.schema, OLD.schema));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER require_owner AFTER INSERT OR DELETE ON walgate_mesh.schemas FOR EACH ROW EXECUTE FUNCTION walgate_mesh.require_schema_owner();
GRANT SELECT, INSERT, DELETE ON walgate_mesh.schemas TO PUBLIC;
GRANT SELECT ON walgate_mesh.dropped TO PUBLIC;

-- Only a table's owner can call the first two.
CREATE FUNCTION walgate_mesh.remember_writers("table" regclass) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_remember_writers';
CREATE FUNCTION walgate_mesh.restate_rows("table" regclass, which text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_restate_rows';
CREATE FUNCTION walgate_mesh.check_linked() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_check_linked';

CREATE FUNCTION walgate_mesh.has_trigger("table" regclass, name text) RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = "table" AND tgname = ('walgate_mesh_' || $2)::name)
$$;

CREATE FUNCTION walgate_mesh.drop_triggers("table" regclass, VARIADIC names text[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    name text;
BEGIN
    FOR name IN SELECT it FROM unnest(names) AS it WHERE walgate_mesh.has_trigger("table", it) LOOP
        EXECUTE format('DROP TRIGGER %I ON %s', 'walgate_mesh_' || name, "table");
    END LOOP;
END $$;

-- The tables with their partitions and children, each after its parents.
CREATE FUNCTION walgate_mesh.family(tables oid[]) RETURNS SETOF regclass LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE member (relation, depth) AS (
        SELECT unnest(tables), 0 UNION SELECT inhrelid, depth + 1 FROM member JOIN pg_inherits ON inhparent = relation
    )
    SELECT relation FROM member JOIN pg_class ON oid = relation AND relkind IN ('r', 'p') AND relpersistence <> 't'
    GROUP BY relation ORDER BY max(depth), relation
$$;

-- Null unless the table has a primary key by which conflicts can be resolved.
CREATE FUNCTION walgate_mesh.key_of("table" regclass) RETURNS text[] LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(attname::text ORDER BY place)
    FROM pg_index, unnest(indkey::int2[]) WITH ORDINALITY AS it (number, place), pg_attribute
    WHERE indrelid = "table" AND indisprimary AND indimmediate AND NOT indisexclusion
      AND place <= indnkeyatts AND attrelid = indrelid AND attnum = number
$$;

-- A partition draws from its parents' identity sequences too.
CREATE FUNCTION walgate_mesh.sequences_of("table" regclass) RETURNS TABLE (sequence regclass, "column" text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT DISTINCT sequence, attname::text
    FROM (SELECT "table" UNION SELECT relid FROM pg_partition_ancestors("table")) AS member (relation)
    JOIN pg_attribute ON attrelid = relation AND attnum > 0 AND NOT attisdropped
    CROSS JOIN LATERAL (
        SELECT objid FROM pg_depend
        WHERE refclassid = 'pg_class'::regclass AND refobjid = attrelid AND refobjsubid = attnum AND classid = refclassid
        UNION SELECT refobjid FROM pg_attrdef JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid
        WHERE adrelid = attrelid AND adnum = attnum AND refclassid = 'pg_class'::regclass
    ) AS used (sequence)
    JOIN pg_sequence ON seqrelid = sequence
$$;

-- A domain counts as its base type. Other nodes may call a user's type by another name.
CREATE FUNCTION walgate_mesh.columns_of("table" regclass) RETURNS jsonb
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off AS $$
    WITH RECURSIVE base AS (
        SELECT attnum, attname, attgenerated, atttypid AS type, atttypmod AS modifier FROM pg_attribute
        WHERE attrelid = "table" AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT attnum, attname, attgenerated, typbasetype, typtypmod FROM base JOIN pg_type ON oid = type AND typtype = 'd'
    )
    SELECT jsonb_agg(jsonb_build_object('name', attname, 'type', concat(
               CASE WHEN type < 10000 THEN format_type(type, modifier) ELSE concat('user-defined', '(' || nullif(modifier, -1) || ')') END,
               CASE WHEN attgenerated <> '' THEN ' generated' END)) ORDER BY attname)
    FROM base WHERE (SELECT typtype <> 'd' FROM pg_type WHERE oid = type)
$$;

-- What the text of the table's values depends on: each label of an enum, and the attributes of each composite type.
CREATE FUNCTION walgate_mesh.spellings_of("table" regclass) RETURNS jsonb LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE used (name, type) AS (
        SELECT attname, atttypid FROM pg_attribute WHERE attrelid = "table" AND attnum > 0 AND atttypid >= 16384
        UNION SELECT name, part FROM used JOIN pg_type ON oid = type, LATERAL (
            VALUES (typelem), (typbasetype)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE type IN (rngtypid, rngmultitypid)
        ) AS it (part) WHERE part >= 16384
    )
    SELECT coalesce(jsonb_agg(name || ' ' || spelling ORDER BY name, spelling), '[]') FROM used, LATERAL (
        SELECT enumlabel::text FROM pg_enum WHERE enumtypid = type
        UNION ALL SELECT string_agg(attname, ' ' ORDER BY attnum) FROM pg_type JOIN pg_attribute ON attrelid = typrelid
        WHERE pg_type.oid = type AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0
    ) AS it (spelling)
$$;

CREATE FUNCTION walgate_mesh.shape_of("table" regclass, OUT shape jsonb, OUT notes jsonb)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT convert_from(substr(tgargs, 1, at - 1), getdatabaseencoding())::jsonb,
           convert_from(substr(tgargs, at + 1, length(tgargs) - at - 1), getdatabaseencoding())::jsonb
    FROM pg_trigger, position(decode('00', 'hex') IN tgargs) AS at WHERE tgrelid = "table" AND tgname = 'walgate_mesh_shape'
$$;

CREATE FUNCTION walgate_mesh.set_shape("table" regclass, shape jsonb, notes jsonb) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF (shape, notes) IS DISTINCT FROM (SELECT (it.shape, it.notes) FROM walgate_mesh.shape_of("table") AS it) THEN
        EXECUTE format('CREATE OR REPLACE TRIGGER walgate_mesh_shape AFTER TRUNCATE ON %s EXECUTE FUNCTION walgate_mesh.ignore(%L, %L)',
                       "table", shape, notes);
    END IF;
END $$;

-- A node's number is its name, n and of. One that has come with a dump is another node's, and does not count.
CREATE FUNCTION walgate_mesh.split_sequences(sequences regclass[], number jsonb) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(walgate_mesh.split_sequence(seqrelid, n, "of")::text)
    FROM pg_sequence, jsonb_to_record(number) AS it (node text, n int, "of" int)
    WHERE seqrelid = ANY (sequences) AND lower(node) = lower(walgate_mesh.node())
      AND (abs(seqincrement) <> "of" OR mod(seqstart::numeric * sign(seqincrement::numeric) - n, "of") <> 0)
$$;

-- A restore creates the triggers itself, in an order of its own. These are the settings that a dump starts with.
CREATE FUNCTION walgate_mesh.is_restoring() RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT NOT current_setting('check_function_bodies')::bool AND NOT current_setting('row_security')::bool
$$;
