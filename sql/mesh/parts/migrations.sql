-- Following what a migration has done to one shared table.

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
