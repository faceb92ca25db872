\echo Use "ALTER EXTENSION walgate_mesh UPDATE" to load this file. \quit

CREATE OR REPLACE FUNCTION walgate_mesh.prune(age interval) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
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
    DELETE FROM walgate_mesh.versions WHERE commit_time < cutoff;
    -- pg_upgrade loses the commit timestamps. The other tables still have the times.
    DELETE FROM walgate_mesh.tombstones AS it
    WHERE coalesce(pg_xact_commit_timestamp(it.xmin), (SELECT max(commit_time) FROM walgate_mesh.paths WHERE xid = it.xmin::text::bigint)) >= cutoff IS NOT TRUE
      AND NOT EXISTS (SELECT FROM walgate_mesh.versions WHERE hash = it.hash);
    DELETE FROM walgate_mesh.restatements AS it
    WHERE coalesce(pg_xact_commit_timestamp(it.xmin), (SELECT max(commit_time) FROM walgate_mesh.paths WHERE xid = it.xmin::text::bigint)) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.paths WHERE coalesce(nullif(commit_time, '-infinity'), pg_xact_commit_timestamp(xmin)) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.conflicts WHERE resolved_at < cutoff;
END $$;

CREATE OR REPLACE FUNCTION walgate_mesh.split_sequence(sequence regclass, n int, "of" int) RETURNS void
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
        JOIN pg_class ON pg_class.oid = attrelid AND relkind IN ('r', 'p') AND relpersistence <> 't'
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

DROP EVENT TRIGGER walgate_mesh_refuse_rewrite;
DROP EVENT TRIGGER walgate_mesh_keep_shared;
DROP FUNCTION walgate_mesh.refuse_rewrite, walgate_mesh.keep_shared, walgate_mesh.share, walgate_mesh.unshare;

-- Sharing, and the migrations of shared tables.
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

CREATE FUNCTION walgate_mesh.refuse_migration("table" regclass, what text, why text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING MESSAGE = format('shared table %s cannot %s', "table", what), DETAIL = why,
        HINT = 'Stop its writers on every node and let the links catch up. Then unshare, alter and share it on each.';
END $$;

-- Lists in the shape what a command has done to the table, and restates its rows if another node's may now differ.
-- The settings make each node spell a value alike.
CREATE FUNCTION walgate_mesh.follow("table" regclass, dropped text[] DEFAULT '{}', has_altered_type bool DEFAULT false) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
    SET extra_float_digits = 1 SET bytea_output = 'hex' AS $$
DECLARE
    shape jsonb;
    notes jsonb;
    columns jsonb := walgate_mesh.columns_of("table");
    spellings jsonb := walgate_mesh.spellings_of("table");
    key text[] := walgate_mesh.key_of("table");
    rewrites jsonb := coalesce(nullif(current_setting('walgate_mesh.rewrites', true), ''), '{}');
    rewrite int := rewrites->>"table"::oid::text;
    old_key text[];
    gone text[];
    come text[];
    steps jsonb[] := '{}';
    restates text;
    changed record;
BEGIN
    SELECT * INTO shape, notes FROM walgate_mesh.shape_of("table");
    IF shape IS NULL OR (key IS NULL AND walgate_mesh.is_restoring()) THEN
        RETURN;
    ELSIF notes->'name' <> to_jsonb((pg_identify_object_as_address('pg_class'::regclass, "table", 0)).object_names) THEN
        PERFORM walgate_mesh.refuse_migration("table", 'be renamed or moved', 'The writes that are on their way go by its old name.');
    END IF;
    old_key := ARRAY(SELECT jsonb_array_elements_text(shape->'key'));
    gone := ARRAY(SELECT it->>'name' FROM jsonb_array_elements(shape->'columns') AS it
                  WHERE it->>'name' = ANY (dropped) OR NOT columns @> jsonb_build_array(it - 'type') ORDER BY it->>'name');
    come := ARRAY(SELECT it->>'name' FROM jsonb_array_elements(columns) AS it
                 WHERE it->>'name' = ANY (gone) OR NOT shape->'columns' @> jsonb_build_array(it - 'type') ORDER BY it->>'name');
    IF cardinality(gone) = 1 AND cardinality(come) = 1 AND dropped = '{}' THEN
        steps := ARRAY[jsonb_build_object('step', 'rename', 'column', gone[1], 'to', come[1])];
        old_key := array_replace(old_key, gone[1], come[1]);
    ELSE
        old_key := ARRAY(SELECT it FROM unnest(old_key) AS it WHERE it <> ALL (gone));
        steps := ARRAY(SELECT jsonb_build_object('step', 'drop', 'column', it) FROM unnest(gone) AS it) || ARRAY(
            SELECT jsonb_build_object('step', 'add', 'column', attname, 'varies', rewrite IS NOT NULL,
                                      'initial', array_to_string(attmissingval, ''))
            FROM pg_attribute WHERE attrelid = "table" AND attname = ANY (come) ORDER BY attname);
        -- One row shows the other nodes this default. Any node that finds its own to differ then restates all its rows.
        restates := (SELECT 'one' FROM unnest(steps) AS it WHERE it->>'initial' IS NOT NULL LIMIT 1);
    END IF;
    IF key IS DISTINCT FROM old_key AND old_key <> '{}' OR key IS NULL AND shape->'key' <> '[]' THEN
        PERFORM walgate_mesh.refuse_migration("table", 'change its primary key', 'Conflicts are resolved by that key.');
    END IF;

    -- A type that has only been widened reads each old value as it was.
    SELECT count(*) > 0 AS has_type, count(*) FILTER (WHERE
               replace(regexp_replace(was.type, '\(.*\)', ''), 'character varying', 'text') <>
               replace(regexp_replace(now.type, '\(.*\)', ''), 'character varying', 'text')) > 0
           OR (has_altered_type AND NOT spellings @> (notes->'spellings')) OR coalesce(rewrite & 4 > 0, false) AS has_values
    INTO changed FROM jsonb_to_recordset(shape->'columns') AS was (name text, type text)
    JOIN jsonb_to_recordset(columns) AS now (name text, type text) USING (name) WHERE was.type <> now.type AND name <> ALL (gone);
    IF changed.has_type OR changed.has_values THEN
        steps := steps || jsonb_build_object('step', 'convert', 'restates', changed.has_values OR rewrite IS NOT NULL);
    ELSIF has_altered_type AND NOT has_table_privilege("table", 'TRIGGER') THEN
        -- A type's owner may add a label without owning the tables.
        RETURN;
    END IF;
    restates := CASE WHEN rewrite IS NOT NULL THEN 'rewritten' WHEN changed.has_values THEN 'all' ELSE restates END;

    PERFORM walgate_mesh.split_sequences(ARRAY(SELECT sequence FROM walgate_mesh.sequences_of("table") JOIN pg_sequence ON seqrelid = sequence
                                               WHERE abs(seqincrement) = 1), notes->'number');
    SELECT bool_or(abs(seqincrement) = 1) AS is_unsplit,
           min(ARRAY[mod(seqstart, seqincrement), abs(seqincrement)]) FILTER (WHERE abs(seqincrement) > 1 AND cardinality(key) = 1) AS draws
    INTO changed FROM walgate_mesh.sequences_of("table") JOIN pg_sequence ON seqrelid = sequence WHERE "column" = ANY (key);
    IF changed.is_unsplit IS NOT TRUE THEN
        PERFORM walgate_mesh.drop_triggers("table", 'unsplit');
    END IF;
    -- Each parcel carries the list, so it loses what no link can still need. The last few stay, to align it with other nodes'.
    WHILE steps <> '{}' AND jsonb_array_length(shape->'migrations') > 4
          AND to_timestamp((shape#>>'{migrations, 0, at}')::float8 / 1000000) < walgate_mesh.pruned_before() LOOP
        shape := shape #- '{migrations, 0}' || jsonb_build_object(
            'pruned', coalesce((shape->>'pruned')::int, 0) + 1, 'pruned_through', shape#>'{migrations, 0, at}');
    END LOOP;
    PERFORM walgate_mesh.set_shape("table", shape || jsonb_build_object(
        'columns', columns, 'key', coalesce(key, '{}'), 'draws', changed.draws,
        'migrations', (shape->'migrations') || to_jsonb(ARRAY(
            SELECT it || jsonb_build_object('at', (extract(epoch FROM clock_timestamp()) * 1000000)::bigint) FROM unnest(steps) AS it))
    ), notes || jsonb_build_object('spellings', spellings));
    IF restates IS NOT NULL THEN
        PERFORM set_config('walgate_mesh.rewrites', (rewrites - "table"::oid::text)::text, true);
        PERFORM walgate_mesh.restate_rows("table", restates);
    END IF;
END $$;

CREATE FUNCTION walgate_mesh.restate("table" regclass) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    member regclass;
    known record;
BEGIN
    IF NOT walgate_mesh.has_trigger("table", 'shape') THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s is not shared', coalesce("table"::text, 'null')),
            HINT = 'Share it first.';
    END IF;
    FOR member IN SELECT it FROM walgate_mesh.family(ARRAY["table"]) AS it WHERE walgate_mesh.has_trigger(it, 'shape') LOOP
        EXECUTE format('LOCK TABLE ONLY %s IN SHARE ROW EXCLUSIVE MODE', member);
        SELECT * INTO known FROM walgate_mesh.shape_of(member);
        PERFORM walgate_mesh.set_shape(member, jsonb_set(known.shape, '{migrations}', to_jsonb(ARRAY(
            SELECT jsonb_set(it, '{varies}', 'true', false) FROM jsonb_array_elements(known.shape->'migrations') AS it))), known.notes);
        PERFORM walgate_mesh.restate_rows(member, 'all');
    END LOOP;
END $$;
COMMENT ON FUNCTION walgate_mesh.restate IS 'send a shared table''s rows again, each as old as it is';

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
REVOKE ALL ON FUNCTION walgate_mesh.list_dropped, walgate_mesh.watch_linked FROM PUBLIC;

-- The tables that are shared already get their shapes, and each partition a trigger of its own. They go on taking inserts.
DO $$
DECLARE
    tables oid[] := ARRAY(SELECT tgrelid FROM pg_catalog.pg_trigger WHERE tgname = 'walgate_mesh_shared');
    member regclass;
BEGIN
    PERFORM pg_catalog.set_config('walgate_mesh.is_busy', 'on', true);
    PERFORM walgate_mesh.drop_triggers(tgrelid, 'shared') FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_class ON pg_class.oid = tgrelid
    WHERE tgname = 'walgate_mesh_shared' AND relkind = 'p' AND tgparentid = 0;
    FOR member IN SELECT it FROM walgate_mesh.family(tables) AS it WHERE it = ANY (tables) LOOP
        PERFORM walgate_mesh.equip(member, NULL);
        PERFORM walgate_mesh.drop_triggers(member, 'unsplit');
        PERFORM walgate_mesh.follow(member);
    END LOOP;
    PERFORM pg_catalog.set_config('walgate_mesh.is_busy', 'off', true);
END $$;

-- Versions and failovers. The library reads and writes these three tables as it does the first four.

CREATE TABLE walgate_mesh.versions (
    hash bigint NOT NULL, relation bigint NOT NULL, key bytea NOT NULL, node text NOT NULL, lsn pg_lsn NOT NULL, commit_time timestamptz NOT NULL
);
CREATE INDEX versions_hash ON walgate_mesh.versions (hash);
COMMENT ON TABLE walgate_mesh.versions IS 'the last write to each key whose row a mend or pg_repack has put there';

-- Timeline 0 stands for a restore. A row has either timelines or a doubt.
CREATE TABLE walgate_mesh.continuity (subscription bigint NOT NULL, timeline bigint, sender_timeline bigint, mended_through pg_lsn, doubted_at pg_lsn);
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
    FOREACH name IN ARRAY '{versions, continuity, installation}'::text[] LOOP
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

CREATE FUNCTION walgate_mesh.timeline() RETURNS bigint LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint END
$$;

CREATE FUNCTION walgate_mesh.subscriptions() RETURNS SETOF pg_catalog.pg_subscription LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

CREATE FUNCTION walgate_mesh.is_shared(part oid) RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = part AND tgname = 'walgate_mesh_shared')
$$;

-- A node's own dump lacks its versions and deleted keys, and whatever came after it. Another node's
-- dump is a first copy, which the stream then brings up to date.
CREATE PROCEDURE walgate_mesh.note_subscriptions()
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
DECLARE
    own timestamptz := (SELECT max(since) FROM walgate_mesh.installation);
    is_restored bool := EXISTS (SELECT FROM walgate_mesh.installation WHERE since < own AND lower(node) = lower(walgate_mesh.node()));
BEGIN
    UPDATE walgate_mesh.installation SET node = walgate_mesh.node() WHERE since = own AND node IS DISTINCT FROM walgate_mesh.node();
    DELETE FROM walgate_mesh.continuity
    WHERE subscription NOT IN (SELECT oid::bigint FROM walgate_mesh.subscriptions()) OR (is_restored AND timeline <> 0);
    INSERT INTO walgate_mesh.continuity (subscription, timeline)
    SELECT oid, CASE WHEN is_restored THEN 0 ELSE walgate_mesh.timeline() END FROM walgate_mesh.subscriptions()
    WHERE oid::bigint NOT IN (SELECT subscription FROM walgate_mesh.continuity WHERE timeline IS NOT NULL);
END $$;
CALL walgate_mesh.note_subscriptions();
CREATE FUNCTION walgate_mesh.note_subscription() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CALL walgate_mesh.note_subscriptions();
END $$;
CREATE EVENT TRIGGER walgate_mesh_note_subscription ON ddl_command_end WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION')
    EXECUTE FUNCTION walgate_mesh.note_subscription();
ALTER EVENT TRIGGER walgate_mesh_note_subscription ENABLE ALWAYS;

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

-- pg_repack makes its copy under the snapshot that this runs in. The library notes the writes that follow.
CREATE FUNCTION walgate_mesh.keep_versions() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    part regclass;
    key text;
BEGIN
    FOR part, key IN
        SELECT tgrelid, (SELECT string_agg('t.' || quote_ident(name), ', ' ORDER BY nth) FROM walgate_mesh.key_columns(tgrelid))
        FROM pg_event_trigger_ddl_commands() AS command
        JOIN pg_trigger ON command.schema_name = 'repack' AND tgname = 'repack_trigger' AND object_identity = 'repack.table_' || tgrelid
        WHERE walgate_mesh.is_shared(tgrelid) OR tgrelid IN (SELECT srrelid FROM pg_subscription_rel)
    LOOP
        CONTINUE WHEN key IS NULL OR NOT current_setting('track_commit_timestamp')::bool;
        EXECUTE format('SELECT count(walgate_mesh.save_version($1, v.node, v.lsn, v.commit_time, false, %2$s))
                        FROM ONLY %1$s AS t, walgate_mesh.version_of($1, t.xmin, %2$s) AS v
                        WHERE v.commit_time >= ALL (SELECT pruned_before FROM walgate_mesh.horizon)', part, key) USING part;
    END LOOP;
END $$;
CREATE EVENT TRIGGER walgate_mesh_keep_versions ON ddl_command_end WHEN TAG IN ('CREATE TABLE AS')
    EXECUTE FUNCTION walgate_mesh.keep_versions();
ALTER EVENT TRIGGER walgate_mesh_keep_versions ENABLE ALWAYS;

CREATE FUNCTION walgate_mesh.failover_problems() RETURNS TABLE (kind text, object text, problem text, hint text)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT 'unmended', subname::text,
           CASE WHEN timeline = 0 THEN 'this node has been restored from a dump, and may lack rows'
                WHEN timeline IS NOT NULL THEN 'this node has failed over, and may lack rows'
                ELSE 'its sender has been mended, and has got rows that this node lacks' END,
           format('Run CALL walgate_mesh.mend(%L).', subname)
    FROM walgate_mesh.continuity JOIN walgate_mesh.subscriptions() ON oid::bigint = subscription
    WHERE timeline <> walgate_mesh.timeline() OR doubted_at IS NOT NULL;

    IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary AND slot_name <> 'walgate')
       AND NOT EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL AND replay_lsn IS NOT NULL) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'failover', subname::text, 'it confirms rows before a standby has them, and no mend brings back those of ' || min(srrelid::regclass::text),
           format('Share the table. Or name the standby in synchronous_standby_names, and run ALTER SUBSCRIPTION %I SET (synchronous_commit = on).', subname)
    FROM walgate_mesh.subscriptions() AS link JOIN pg_subscription_rel ON srsubid = link.oid
    JOIN pg_class ON pg_class.oid = srrelid AND relnamespace <> 'walgate_mesh'::regnamespace AND NOT walgate_mesh.is_shared(srrelid)
                 AND NOT walgate_mesh.has_trigger(srrelid, 'local')
    WHERE lower(subsynccommit) IN ('off', 'local', 'false', 'no', '0') OR current_setting('synchronous_standby_names') = ''
    GROUP BY subname;
    IF to_regclass('walgate.options') IS NOT NULL THEN
        RETURN QUERY
        SELECT 'failover', slot_name::text, 'its relay-to is stored on this server alone, so a standby would not have it',
               'Declare it in walgate.slot_options, and then run walgate.reset for it.'
        FROM walgate.options AS it JOIN pg_replication_slots USING (slot_name)
        WHERE it.name = 'relay-to' AND it.source = 'stored' AND pg_replication_slots.database = current_database();
    END IF;
END $$;

-- Mending. A row travels as an array of text, with its columns in the order of their names. Those up to
-- pruned_before also run on the peer, for the role that the subscription connects as.

CREATE FUNCTION walgate_mesh.describe(part oid) RETURNS jsonb LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'is_shared', walgate_mesh.is_shared(part),
        'columns', jsonb_object_agg(attname, format_type(atttypid, atttypmod)),
        'key', ARRAY(SELECT name FROM walgate_mesh.key_columns(part) ORDER BY nth))
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid AND relkind = 'r'
    WHERE attrelid = part AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0
$$;

-- Pieces of SQL in which t is the table's row, and p has the array.
CREATE FUNCTION walgate_mesh.pieces(part oid, columns text[],
        OUT own_fields text, OUT own_key text, OUT peer_row text, OUT peer_key text, OUT same_key text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- A cast to text could be a function of the table's owner.
    SELECT format('ARRAY[%s]', string_agg(format('CASE WHEN num_nulls(t.%1$I) = 0 THEN concat(t.%1$I) END COLLATE "C"', name), ', ' ORDER BY place)),
           string_agg(format('t.%I', name), ', ' ORDER BY key.nth) FILTER (WHERE key.nth > 0),
           string_agg(format('%s AS %I', value, name), ', ' ORDER BY place),
           string_agg(value, ', ' ORDER BY key.nth) FILTER (WHERE key.nth > 0),
           string_agg(format('t.%I %s %s', name, key.operator, value), ' AND ') FILTER (WHERE key.nth > 0)
    FROM unnest(columns) WITH ORDINALITY AS it (name, place)
    LEFT JOIN walgate_mesh.key_columns(part) AS key USING (name)
    JOIN pg_attribute ON attrelid = part AND attname = name
    CROSS JOIN format('p.fields[%s]::%s', place, format_type(atttypid, atttypmod)) AS value
$$;

CREATE FUNCTION walgate_mesh.deleted_keys(part oid, columns text[]) RETURNS TABLE (fields text[])
    LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    places int[];
    are_enums bool[];
    rest bytea;
    size int;
    value text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = session_user AND (rolsuper OR rolreplication)) THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a role with the REPLICATION attribute can read deleted keys';
    END IF;
    SELECT array_agg(array_position(columns, name) ORDER BY nth), array_agg(typoutput = 'enum_out'::regproc ORDER BY nth) INTO places, are_enums
    FROM walgate_mesh.key_columns(part) JOIN pg_type ON pg_type.oid = type;
    <<keys>>
    FOR rest IN SELECT DISTINCT key FROM walgate_mesh.tombstones WHERE relation = part::bigint LOOP
        fields := array_fill(NULL::text, ARRAY[cardinality(columns)]);
        -- Each part is its length and its text. That of an enum is its oid.
        FOR nth IN 1..cardinality(places) LOOP
            CONTINUE keys WHEN rest = '';
            size := ('x' || encode(substr(rest, 1, 4), 'hex'))::bit(32)::int;
            value := convert_from(substr(rest, 5, size), getdatabaseencoding());
            fields[places[nth]] := CASE WHEN are_enums[nth] THEN (SELECT enumlabel::text FROM pg_enum WHERE oid::text = value) ELSE value END;
            CONTINUE keys WHEN fields[places[nth]] IS NULL;
            rest := substr(rest, 5 + size);
        END LOOP;
        RETURN NEXT;
    END LOOP;
END $$;

-- Each row and each deleted key, with its version. It is stable, so that all tables are read under one snapshot.
CREATE FUNCTION walgate_mesh.states_of(part regclass, columns text[])
    RETURNS TABLE (has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz)
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    sql record := walgate_mesh.pieces(part, columns);
BEGIN
    RETURN QUERY EXECUTE format(
        'SELECT true, %2$s COLLATE "default", v.* FROM ONLY %1$s AS t, walgate_mesh.version_of($1, t.xmin, %3$s) AS v
         UNION ALL
         SELECT false, p.fields, v.* FROM walgate_mesh.deleted_keys($1, $2) AS p, walgate_mesh.version_of($1, NULL, %4$s) AS v
         WHERE v.commit_time > ''-infinity'' AND NOT EXISTS (SELECT FROM ONLY %1$s AS t WHERE %5$s)',
        part, sql.own_fields, sql.own_key, sql.peer_key, sql.same_key) USING part, columns;
END $$;

-- What holds back, drops or alters rows on a link. A mend reads the tables themselves, and would pass it by.
CREATE FUNCTION walgate_mesh.filters_of(slot name, publications text[]) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('walgate.options') IS NULL THEN
        RETURN 'options that cannot be seen without the extension walgate';
    END IF;
    RETURN (SELECT string_agg(filter, ', ') FROM (
        SELECT 'option ' || name FROM walgate.options
        WHERE slot_name = slot AND source <> 'client' AND name NOT IN ('relay-to', 'format', 'nodes', 'exclude-nodes', 'heartbeat', 'keep')
        UNION ALL
        SELECT 'publication ' || pubname FROM pg_publication
        WHERE pubname = ANY (publications) AND (NOT (pubinsert AND pubupdate AND pubdelete) OR EXISTS (
            SELECT FROM pg_publication_rel AS it
            WHERE prpubid = pg_publication.oid AND jsonb_strip_nulls(to_jsonb(it.*)) ?| '{prqual, prattrs}' AND walgate_mesh.is_shared(prrelid)))
    ) AS it (filter));
END $$;

CREATE FUNCTION walgate_mesh.pruned_before() RETURNS timestamptz LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(max(pruned_before), '-infinity') FROM walgate_mesh.horizon
$$;

-- Runs a query on a subscription's sender. It returns rows of one text value, or puts them into a table.
CREATE FUNCTION walgate_mesh.ask(link oid, query text, "into" regclass DEFAULT NULL) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'dblink');
    is_borrowed bool := home IS NULL;
    connection text := (SELECT subconninfo FROM pg_subscription WHERE oid = link);
    answer text;
BEGIN
    -- No other session sees it, as it is gone before the commit.
    IF is_borrowed THEN
        home := 'walgate_mesh';
        CREATE EXTENSION dblink SCHEMA walgate_mesh;
    END IF;
    query := 'SET search_path = pg_catalog; SET DateStyle = ISO; SET statement_timeout = 0; ' || query;
    IF "into" IS NULL THEN
        EXECUTE format('SELECT answer FROM %s.dblink($1, $2) AS (answer text)', home) INTO answer USING connection, query;
    ELSE
        EXECUTE format('INSERT INTO %s SELECT * FROM %s.dblink($1, $2) AS (%s)', "into", home,
                       (SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum)
                        FROM pg_attribute WHERE attrelid = "into" AND attnum > 0)) USING connection, query;
    END IF;
    IF is_borrowed THEN
        DROP EXTENSION dblink;
    END IF;
    RETURN answer;
END $$;

CREATE FUNCTION walgate_mesh.drop_mend_tables() RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS
    'DROP TABLE IF EXISTS pg_temp.walgate_peer, pg_temp.walgate_parts, pg_temp.walgate_states, pg_temp.walgate_writes';

-- Fills the temporary tables walgate_peer, which has one row, and walgate_parts.
CREATE FUNCTION walgate_mesh.plan_mend(subscription name, tables regclass[], skip bigint, unfiltered bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    link record;
    parts regclass[];
    part regclass;
    peer jsonb;
    own jsonb;
    other jsonb;
    wanted jsonb;
    applied pg_lsn;
    reached pg_lsn;
    unshared text[];
BEGIN
    SELECT * INTO link FROM walgate_mesh.subscriptions() WHERE subname = subscription;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('subscription "%s" does not exist', subscription),
            HINT = 'Name this database''s subscription to the node that has the rows.';
    ELSIF skip IS NOT NULL AND tables IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a mend that skips a transaction covers every table', HINT = 'Leave "tables" out.';
    ELSIF EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = link.oid AND srsubstate IN ('i', 'd')) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('subscription "%s" is still copying its tables', subscription),
            HINT = 'Wait for that. To fill the tables by a mend instead, subscribe with copy_data = false.';
    END IF;
    SELECT array_agg(srrelid::regclass ORDER BY srrelid) INTO parts FROM pg_subscription_rel JOIN pg_class ON pg_class.oid = srrelid
    WHERE srsubid = link.oid AND relnamespace <> 'walgate_mesh'::regnamespace
      AND (tables IS NULL OR srrelid = ANY (tables) OR EXISTS (SELECT FROM pg_partition_ancestors(srrelid) WHERE relid = ANY (tables)));
    FOR part IN SELECT unnest(tables) EXCEPT (SELECT unnest(parts) UNION SELECT pg_partition_ancestors(unnest(parts))) LOOP
        RAISE invalid_parameter_value USING MESSAGE = format('subscription "%s" does not have table %s', subscription, coalesce(part::text, 'null')),
            HINT = 'Publish it, and refresh the subscription with copy_data = false.';
    END LOOP;

    -- A promoted sender can be behind the position that this node has applied, and would send nothing up to there.
    SELECT remote_lsn INTO applied FROM pg_replication_origin_status WHERE external_id = 'pg_' || link.oid;
    LOOP
        peer := walgate_mesh.ask(link.oid, format(
            'SELECT jsonb_build_object(''node'', walgate_mesh.node(), ''timeline'', walgate_mesh.timeline(),
                 ''lsn'', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END,
                 ''pruned_before'', walgate_mesh.pruned_before(), ''filters'', walgate_mesh.filters_of(%1$L, %3$L),
                 ''confirmed'', (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = %1$L),
                 ''tables'', (SELECT jsonb_object_agg(name, walgate_mesh.describe(to_regclass(name))) FROM unnest(%2$L::text[]) AS name))',
            link.subslotname, parts, link.subpublications));
        IF peer->>'confirmed' IS NULL THEN
            RAISE undefined_object USING MESSAGE = format('node "%s" has no slot "%s"', peer->>'node', link.subslotname),
                HINT = 'Create it first, so that it has the writes which follow the mend.';
        END IF;
        reached := peer->>'lsn';
        EXIT WHEN reached >= greatest(applied, (peer->>'confirmed')::pg_lsn);
        PERFORM walgate_mesh.ask(link.oid, 'SELECT concat(pg_current_xact_id(), pg_switch_wal())');
    END LOOP;

    PERFORM walgate_mesh.drop_mend_tables();
    CREATE TEMP TABLE walgate_peer AS
    SELECT link.oid AS link, link.subslotname AS slot, peer->>'node' AS node, (peer->>'timeline')::bigint AS timeline, reached AS lsn,
           least((peer->>'pruned_before')::timestamptz, walgate_mesh.pruned_before()) AS forgotten, skip IS NOT NULL AS skips;
    CREATE TEMP TABLE walgate_parts (
        part oid, columns text[], is_shared bool, own_fields text, own_key text, peer_row text, peer_key text, same_key text);
    FOREACH part IN ARRAY coalesce(parts, '{}') LOOP
        own := walgate_mesh.describe(part);
        other := nullif(peer->'tables'->part::text, 'null');
        -- A node that only reads a table can have columns of its own.
        wanted := CASE own->>'is_shared' WHEN 'true' THEN own->'columns' ELSE '{}' END || CASE other->>'is_shared' WHEN 'true' THEN other->'columns' ELSE '{}' END;
        IF wanted = '{}' AND tables IS NULL THEN
            unshared := CASE WHEN walgate_mesh.has_trigger(part, 'local') THEN unshared ELSE unshared || part::text END;
            CONTINUE;
        ELSIF wanted = '{}' THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('neither node shares table %s', part), HINT = 'Share it first.';
        ELSIF (own->'columns' @> wanted AND other->'columns' @> wanted AND own->'key' = other->'key' AND own->'key' <> '[]') IS NOT TRUE THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s has other columns or another key on node "%s"', part, peer->>'node'),
                DETAIL = format('Here it is %s, and there %s.', own - 'is_shared', coalesce((other - 'is_shared')::text, 'missing')),
                HINT = 'Finish the migration on both nodes first.';
        END IF;
        INSERT INTO pg_temp.walgate_parts
        SELECT part, names, (own->'is_shared')::bool, sql.*
        FROM (SELECT array_agg(name ORDER BY name COLLATE "C") FROM jsonb_object_keys(wanted) AS name) AS it (names), walgate_mesh.pieces(part, names) AS sql;
    END LOOP;
    IF peer->>'filters' IS NOT NULL AND unfiltered IS NOT TRUE AND EXISTS (SELECT FROM pg_temp.walgate_parts) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('a mend would pass by what node "%s" holds back or leaves out', peer->>'node'),
            DETAIL = format('The link has %s.', peer->>'filters'), HINT = 'To take its rows as they are now all the same, give unfiltered => true.';
    ELSIF unshared IS NOT NULL THEN
        RAISE WARNING 'tables that are not shared are not mended: %', array_to_string(unshared, ', ');
    END IF;
    IF pg_replication_origin_oid('walgate_mend') IS NULL THEN
        PERFORM pg_replication_origin_create('walgate_mend');
    END IF;
END $$;

-- Moves the keys that need it from a table of the peer's states to walgate_writes, each with an action:
--   take    the peer's row or delete is the later one, or neither node knows which is
--   note    the rows are equal, and only the peer knows their version
--   resend  the transaction that is skipped has no version, so this node's row is written again
--   evict   likewise for a deleted key, or the row breaks a constraint, so it is deleted on every node
CREATE FUNCTION walgate_mesh.judge(source regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    it record;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts ORDER BY part LOOP
        EXECUTE format($sql$
            WITH p AS (%2$s)
            INSERT INTO pg_temp.walgate_writes
            SELECT p.part, p.has_row, p.fields, p.node, p.lsn, p.commit_time, chosen.action, t.ctid, own.fields, v.node, v.lsn, v.commit_time
            FROM p LEFT JOIN ONLY %1$s AS t ON %5$s
            CROSS JOIN pg_temp.walgate_peer AS peer
            CROSS JOIN LATERAL walgate_mesh.version_of($1, t.xmin, %4$s) AS v
            CROSS JOIN LATERAL (SELECT CASE WHEN t.ctid IS NOT NULL THEN %3$s END) AS own (fields)
            CROSS JOIN LATERAL (SELECT own.fields IS DISTINCT FROM CASE WHEN p.has_row THEN p.fields END,
                                       lower(p.node) COLLATE "C" > lower(v.node) AND v.node <> '',
                                       lower(p.node) COLLATE "C" < lower(v.node) AND p.node <> '') AS it (differs, is_after, is_before)
            CROSS JOIN LATERAL (SELECT CASE
                WHEN it.differs AND peer.skips AND $2 AND p.commit_time = '-infinity' AND t.ctid IS NOT NULL THEN 'resend'
                WHEN it.differs AND peer.skips AND $2 AND p.commit_time = '-infinity' AND v.commit_time > '-infinity' THEN 'evict'
                WHEN it.differs AND (p.commit_time > v.commit_time OR p.commit_time = v.commit_time AND NOT it.is_before
                                  OR p.commit_time = '-infinity' AND v.commit_time < peer.forgotten) THEN 'take'
                WHEN it.differs OR p.commit_time < peer.forgotten OR (p.commit_time, it.is_after) <= (v.commit_time, false) THEN NULL
                WHEN t.ctid IS NULL OR v.commit_time = '-infinity' THEN 'note'
                ELSE 'take' END) AS chosen (action)
            WHERE chosen.action IS NOT NULL $sql$,
            it.part::regclass,
            CASE WHEN source = 'pg_temp.walgate_writes'::regclass THEN 'DELETE FROM pg_temp.walgate_writes WHERE part = $1 AND action <> ''note'' RETURNING *'
                 ELSE format('SELECT * FROM %s WHERE part = $1', source) END,
            it.own_fields, it.peer_key, it.same_key) USING it.part, it.is_shared;
    END LOOP;
    ANALYZE pg_temp.walgate_writes;
END $$;

-- Finds the differences, with no lock on any row.
CREATE FUNCTION walgate_mesh.compare() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    peer record;
    it record;
    parts json := (SELECT json_agg(json_build_object('part', part, 'name', part::regclass, 'columns', columns)) FROM pg_temp.walgate_parts);
    before pg_lsn;
    received pg_lsn;
    patience int := 0;
    unfilled oid[];
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    CREATE TEMP TABLE walgate_states (part oid, has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz);
    CREATE TEMP TABLE walgate_writes (
        LIKE pg_temp.walgate_states, action text, own_at tid, own_fields text[], own_node text, own_lsn pg_lsn, own_time timestamptz);
    CREATE INDEX ON pg_temp.walgate_writes (part);
    PERFORM walgate_mesh.ask(peer.link, format(
        'SELECT part, state.* FROM json_to_recordset(%L) AS (part oid, name text, columns text[]), walgate_mesh.states_of(name::regclass, columns) AS state',
        parts), 'pg_temp.walgate_states');
    CREATE INDEX ON pg_temp.walgate_states (part);
    ANALYZE pg_temp.walgate_states (part);
    unfilled := ARRAY(SELECT part FROM pg_temp.walgate_parts AS own WHERE NOT EXISTS (SELECT FROM pg_temp.walgate_states WHERE part = own.part));

    -- What a working link is about to bring is best left to it, as it then travels on with its version.
    WHILE patience < 20 LOOP
        SELECT received_lsn INTO received FROM pg_stat_subscription WHERE subid = peer.link AND relid IS NULL AND received_lsn IS NOT NULL;
        EXIT WHEN received IS NULL OR received >= peer.lsn;
        patience := CASE WHEN received > before THEN 0 ELSE patience + 1 END;
        before := greatest(before, received);
        PERFORM pg_sleep(0.05), pg_stat_clear_snapshot();
    END LOOP;

    FOR it IN SELECT * FROM pg_temp.walgate_parts ORDER BY part LOOP
        EXECUTE format('INSERT INTO pg_temp.walgate_states SELECT $1, false, %s, '''', ''0/0'', ''-infinity'' FROM ONLY %s AS t
                        WHERE NOT EXISTS (SELECT FROM (SELECT fields FROM pg_temp.walgate_states WHERE part = $1 OFFSET 0) AS p WHERE %s)',
                       it.own_fields, it.part::regclass, it.same_key) USING it.part;
    END LOOP;
    PERFORM walgate_mesh.judge('pg_temp.walgate_states');
    DROP TABLE pg_temp.walgate_states;
    FOR it IN SELECT part::regclass FROM pg_temp.walgate_writes WHERE action = 'take' AND part = ANY (unfilled) LIMIT 1 LOOP
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('node "%s" knows of no row of %s, so a mend would delete those here', peer.node, it.part),
            HINT = 'To fill that node, mend it from this one. If the table should be empty, delete its rows.';
    END LOOP;
END $$;

-- Locks out the writers of the tables that have differences, or of all, and judges those keys again.
-- It lets go whenever it has to wait, so that no writer stands long in line or ends in a deadlock.
CREATE FUNCTION walgate_mesh.lock_parts(is_for_all bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    names text := (SELECT string_agg('ONLY ' || part::regclass, ', ' ORDER BY part) FROM pg_temp.walgate_parts
                   WHERE is_for_all OR part IN (SELECT part FROM pg_temp.walgate_writes WHERE action <> 'note'));
    patience int := 0;
BEGIN
    WHILE names IS NOT NULL LOOP
        patience := patience + 25;
        PERFORM set_config('lock_timeout', patience::text, true);
        BEGIN
            EXECUTE format('LOCK TABLE %s IN EXCLUSIVE MODE', names);
            PERFORM set_config('lock_timeout', '0', true);
            PERFORM walgate_mesh.judge('pg_temp.walgate_writes');
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(patience / 1000.0);
        END;
    END LOOP;
END $$;

-- Writes the rows of walgate_writes that have this action, with no cascade and no ordinary trigger.
CREATE FUNCTION walgate_mesh.write_rows(action text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    it record;
    own text := '(SELECT * FROM pg_temp.walgate_writes WHERE part = $1 AND action = $2 OFFSET 0) AS p';
    stored text;
    settings text;
    is_in_place bool;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes AS w WHERE w.action = $1) ORDER BY part LOOP
        SELECT string_agg(quote_ident(attname), ', '), string_agg(format('%1$I = new.%1$I', attname), ', ') FILTER (WHERE attidentity <> 'a'),
               bool_and(attidentity <> 'a' OR attname IN (SELECT name FROM walgate_mesh.key_columns(it.part)))
        INTO stored, settings, is_in_place FROM pg_attribute WHERE attrelid = it.part AND attname = ANY (it.columns) AND attgenerated = '';
        -- Updates could clash in another unique index on their way, where deletes and then inserts do not.
        is_in_place := is_in_place AND settings IS NOT NULL AND NOT (it.is_shared AND action = 'take' AND EXISTS (
            SELECT FROM pg_index WHERE indrelid = it.part AND (indisunique OR indisexclusion) AND indimmediate AND NOT indisprimary));
        EXECUTE format('DELETE FROM ONLY %s AS t USING %s WHERE t.ctid = p.own_at AND NOT (p.has_row AND $3)', it.part::regclass, own)
            USING it.part, action, is_in_place;
        IF is_in_place THEN
            EXECUTE format('UPDATE ONLY %s AS t SET %s FROM (SELECT p.own_at AS ctid, %s FROM %s WHERE p.has_row) AS new WHERE t.ctid = new.ctid',
                           it.part::regclass, settings, it.peer_row, own) USING it.part, action;
        END IF;
        EXECUTE format('INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (SELECT %3$s FROM %4$s
                            WHERE p.has_row AND (p.own_at IS NULL OR NOT $3)) AS new', it.part::regclass, stored, it.peer_row, own)
            USING it.part, action, is_in_place;
    END LOOP;
END $$;

-- Deletes the rows that would clash with the peer's in a unique or exclusion index, takes the peer's, and
-- deletes the rows that then have no parent. Returns each deleted row. The caller rolls it all back.
CREATE FUNCTION walgate_mesh.try_evictions() RETURNS TABLE (part oid, fields text[])
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    it record;
    has_deleted bool := true;
BEGIN
    FOR it IN
        SELECT own.*, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate, sql.*
        FROM pg_temp.walgate_parts AS own JOIN pg_index ON indrelid = own.part AND (indisunique OR indisexclusion) AND NOT indisprimary,
        LATERAL (SELECT string_agg(format('%s AS key_%s', expression, nth), ', '),
                        string_agg(format('(own.key_%1$s %2$s new.key_%1$s%3$s)', nth, operator,
                                          CASE WHEN to_jsonb(pg_index.*) @> '{"indnullsnotdistinct": true}'
                                               THEN format(' OR num_nulls(own.key_%1$s, new.key_%1$s) = 2', nth) END), ' AND ')
                 FROM walgate_mesh.index_columns(indexrelid)) AS sql (keys, clashes)
        WHERE own.is_shared
    LOOP
        RETURN QUERY EXECUTE format(
            'WITH taken AS MATERIALIZED (SELECT * FROM pg_temp.walgate_writes WHERE part = $1 AND action = ''take'')
             DELETE FROM ONLY %1$s AS t WHERE ctid = ANY (ARRAY(
                 SELECT own.ctid FROM (SELECT ctid, %2$s FROM ONLY %1$s WHERE %3$s) AS own
                 JOIN (SELECT %2$s FROM (SELECT %4$s FROM taken AS p WHERE p.has_row OFFSET 0) AS new WHERE %3$s) AS new ON %5$s
                 EXCEPT SELECT own_at FROM taken))
             RETURNING $1, %6$s COLLATE "default"', it.part::regclass, it.keys, it.predicate, it.peer_row, it.clashes, it.own_fields) USING it.part;
    END LOOP;
    PERFORM walgate_mesh.write_rows('take');
    WHILE has_deleted LOOP
        has_deleted := false;
        FOR it IN
            SELECT own.*, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || confrelid::regclass AS parent, sql.*
            FROM pg_temp.walgate_parts AS own JOIN pg_trigger ON tgrelid = own.part AND tgfoid = '"RI_FKey_check_ins"'::regproc
            JOIN pg_constraint AS fk ON fk.oid = tgconstraint AND convalidated AND NOT to_jsonb(fk.*) @> '{"conperiod": true}'
            JOIN pg_class ON pg_class.oid = confrelid,
            LATERAL (SELECT string_agg(format('t.%I', child.attname), ', '),
                            string_agg(format('parent.%I OPERATOR(%s.%s) t.%I%s', parent.attname, oprnamespace::regnamespace, oprname, child.attname,
                                              ' COLLATE ' || nullif(parent.attcollation, 0)::regcollation), ' AND ')
                     FROM unnest(conkey, confkey, conpfeqop) AS pair (child_number, parent_number, operator)
                     JOIN pg_attribute AS child ON child.attrelid = conrelid AND child.attnum = child_number
                     JOIN pg_attribute AS parent ON parent.attrelid = confrelid AND parent.attnum = parent_number
                     JOIN pg_operator ON pg_operator.oid = operator) AS sql (keys, matches)
            WHERE own.is_shared
        LOOP
            RETURN QUERY EXECUTE format(
                'DELETE FROM ONLY %s AS t WHERE num_nulls(%s) = 0 AND NOT EXISTS (SELECT FROM %s AS parent WHERE %s) RETURNING $1, %s COLLATE "default"',
                it.part::regclass, it.keys, it.parent, it.matches, it.own_fields) USING it.part;
            has_deleted := has_deleted OR FOUND;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION walgate_mesh.record_mend(action text, kind text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin
    SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    it record;
    sides text[] := CASE action WHEN 'take' THEN '{peer, own}' ELSE '{own, peer}' END;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes AS w WHERE w.action = $1) ORDER BY part LOOP
        EXECUTE format($sql$
            INSERT INTO walgate_mesh.conflicts
            SELECT clock_timestamp(), $1::regclass::text,
                   (SELECT to_jsonb(key.*) FROM (SELECT %2$s FROM (SELECT w.fields) AS p) AS key (%3$s)), $3,
                   %4$s.row, %5$s.row, nullif(%4$s.node, ''), nullif(%4$s.time, '-infinity'), nullif(%5$s.node, ''), nullif(%5$s.time, '-infinity')
            FROM (SELECT * FROM pg_temp.walgate_writes WHERE part = $1 AND action = $2 OFFSET 0) AS w,
            LATERAL (SELECT (SELECT to_jsonb(r.*) FROM (SELECT %1$s FROM (SELECT w.fields) AS p WHERE w.has_row) AS r), w.node, w.commit_time) AS peer ("row", node, time),
            LATERAL (SELECT (SELECT to_jsonb(r.*) FROM (SELECT %1$s FROM (SELECT w.own_fields) AS p (fields) WHERE w.own_fields IS NOT NULL) AS r),
                            w.own_node, w.own_time) AS own ("row", node, time)
            WHERE %5$s.row IS NOT NULL AND own.row IS DISTINCT FROM peer.row $sql$,
            it.peer_row, it.peer_key, (SELECT string_agg(quote_ident(name), ', ' ORDER BY nth) FROM walgate_mesh.key_columns(it.part)), sides[1], sides[2])
        USING it.part, action, kind;
    END LOOP;
END $$;

-- Makes the writes that must reach every node. They are this node's own, and so are the latest.
CREATE FUNCTION walgate_mesh.overrule(evict bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    it record;
    misfits jsonb;
    evicted text := '(SELECT fields FROM pg_temp.walgate_writes WHERE part = $1 AND action = ''evict'' OFFSET 0) AS p';
BEGIN
    IF NOT evict AND NOT EXISTS (SELECT FROM pg_temp.walgate_writes WHERE action IN ('resend', 'evict')) THEN
        RETURN;
    END IF;
    PERFORM walgate_mesh.lock_parts(evict);
    PERFORM walgate_mesh.record_mend('resend', 'skipped');
    PERFORM walgate_mesh.record_mend('evict', 'skipped');
    UPDATE pg_temp.walgate_writes SET has_row = true, fields = own_fields WHERE action = 'resend';
    PERFORM walgate_mesh.write_rows('resend');
    IF evict THEN
        BEGIN
            SELECT jsonb_agg(misfit) INTO misfits FROM walgate_mesh.try_evictions() AS misfit;
            RAISE SQLSTATE 'WG000';
        EXCEPTION WHEN SQLSTATE 'WG000' THEN
            INSERT INTO pg_temp.walgate_writes (part, has_row, fields, action)
            SELECT part, true, fields, 'misfit' FROM jsonb_to_recordset(misfits) AS (part oid, fields text[]);
        END;
        PERFORM walgate_mesh.record_mend('misfit', 'evicted');
        UPDATE pg_temp.walgate_writes SET action = 'evict' WHERE action = 'misfit';
    END IF;
    -- A delete travels only if it has had a row, so a key that has none gets the peer's for a moment.
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes WHERE action = 'evict') ORDER BY part LOOP
        EXECUTE format('WITH gone AS (DELETE FROM ONLY %s AS t USING %s WHERE %s RETURNING p.fields)
                        DELETE FROM pg_temp.walgate_writes WHERE part = $1 AND action = ''evict'' AND fields IN (TABLE gone)',
                       it.part::regclass, evicted, it.same_key) USING it.part;
    END LOOP;
    PERFORM walgate_mesh.write_rows('evict');
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes WHERE action = 'evict') ORDER BY part LOOP
        EXECUTE format('DELETE FROM ONLY %s AS t USING %s WHERE %s', it.part::regclass, evicted, it.same_key) USING it.part;
    END LOOP;
    DELETE FROM pg_temp.walgate_writes WHERE action IN ('resend', 'evict');
    UPDATE pg_temp.walgate_peer SET skips = false;
END $$;

-- Takes the peer's rows, in one transaction. The library checks the constraints when that commits.
CREATE FUNCTION walgate_mesh.take_rows(tables regclass[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    peer record;
    it record;
    stage text;
    detail text;
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    PERFORM walgate_mesh.begin_mend(peer.node, peer.lsn);
    FOREACH stage IN ARRAY '{note, take}'::text[] LOOP
        IF stage = 'take' THEN
            PERFORM walgate_mesh.lock_parts(false);
        END IF;
        -- A key's version never goes back, even where the peer has forgotten its own.
        FOR it IN SELECT * FROM pg_temp.walgate_parts ORDER BY part LOOP
            EXECUTE format('SELECT count(walgate_mesh.save_version($1, v.node, v.lsn, v.commit_time, NOT p.has_row, %s))
                            FROM (SELECT * FROM pg_temp.walgate_writes WHERE part = $1 AND action = $2 OFFSET 0) AS p,
                            LATERAL (VALUES (p.node, p.lsn, p.commit_time), (p.own_node, p.own_lsn, p.own_time) ORDER BY 3 DESC, 1 DESC LIMIT 1)
                                AS v (node, lsn, commit_time)', it.peer_key) USING it.part, stage;
        END LOOP;
    END LOOP;
    PERFORM walgate_mesh.record_mend('take', 'mended');
    BEGIN
        PERFORM walgate_mesh.write_rows('take');
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not apply the changes of node "%s": %s', peer.node, SQLERRM), DETAIL = detail,
            HINT = 'Change the rows here so that they fit. Or run the mend with evict => true, which deletes those that do not, on every node.';
    END;
    FOR it IN SELECT part::regclass, count(*) FROM pg_temp.walgate_writes WHERE action = 'take' GROUP BY part ORDER BY 1 LOOP
        RAISE NOTICE 'rows of % taken from node "%": %', it.part, peer.node, it.count;
    END LOOP;
    IF coalesce(cardinality(tables), 0) = 0 THEN
        DELETE FROM walgate_mesh.installation WHERE since < (SELECT max(since) FROM walgate_mesh.installation);
        DELETE FROM walgate_mesh.continuity WHERE subscription = peer.link::bigint AND doubted_at >= peer.lsn IS NOT TRUE;
        INSERT INTO walgate_mesh.continuity VALUES (peer.link, walgate_mesh.timeline(), peer.timeline, CASE WHEN tables IS NULL THEN peer.lsn END);
    END IF;
END $$;

-- The sender refuses while the subscription's latest attempt, which has been sent the transaction, is still connected.
CREATE FUNCTION walgate_mesh.skip_on_peer(skip bigint) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    peer record;
    attempts int := 0;
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    WHILE skip IS NOT NULL LOOP
        BEGIN
            PERFORM walgate_mesh.ask(peer.link, format('SELECT walgate.skip(%L, %s)', peer.slot, skip));
            RETURN;
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            attempts := attempts + 1;
            IF attempts = 100 THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.05);
        END;
    END LOOP;
END $$;

-- A procedure that commits can have no SET clause, so it leaves all its work to functions.
CREATE PROCEDURE walgate_mesh.mend(
    subscription name, tables regclass[] DEFAULT NULL, evict bool DEFAULT false, skip bigint DEFAULT NULL, unfiltered bool DEFAULT false
) LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.plan_mend(subscription, tables, skip, unfiltered);
    PERFORM walgate_mesh.compare();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.overrule(evict IS TRUE);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.take_rows(tables);
    COMMIT;
    PERFORM walgate_mesh.skip_on_peer(skip);
    PERFORM walgate_mesh.drop_mend_tables();
END $$;
COMMENT ON PROCEDURE walgate_mesh.mend IS 'take the rows and deletes that a subscription''s sender has and this node lacks';

REVOKE ALL ON ROUTINE walgate_mesh.save_version, walgate_mesh.begin_mend, walgate_mesh.subscriptions, walgate_mesh.note_subscriptions,
    walgate_mesh.note_subscription, walgate_mesh.keep_versions, walgate_mesh.failover_problems, walgate_mesh.ask, walgate_mesh.drop_mend_tables,
    walgate_mesh.plan_mend, walgate_mesh.judge, walgate_mesh.compare, walgate_mesh.lock_parts, walgate_mesh.write_rows,
    walgate_mesh.try_evictions, walgate_mesh.record_mend, walgate_mesh.overrule, walgate_mesh.take_rows, walgate_mesh.skip_on_peer,
    walgate_mesh.mend FROM PUBLIC;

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
