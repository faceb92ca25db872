-- Finds the tables and their columns as they are when the script runs.

-- In the database where the script was made a table goes by its oid, and so may have been renamed.
CREATE OR REPLACE FUNCTION pg_temp.undo_name(listed undo_tables, is_same_database boolean) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce((SELECT oid::regclass::text FROM pg_class WHERE oid = listed.table_oid AND is_same_database),
        format('%I.%I', listed.schema_name, listed.table_name))
$$;

-- Finds a table and locks out its writers, so that what has been checked stays true.
CREATE OR REPLACE FUNCTION pg_temp.undo_lock(listed undo_tables, is_same_database boolean)
RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    name text := pg_temp.undo_name(listed, is_same_database);
BEGIN
    EXECUTE format('LOCK ONLY %s IN EXCLUSIVE MODE', name);
    RETURN name::regclass;
END $$;

-- Fills undo_layout, and makes the type that the table's rows are read into.
CREATE OR REPLACE FUNCTION pg_temp.undo_describe(listed undo_tables, relation regclass, by_number boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lineage oid[] := pg_temp.undo_lineage(relation);
    linked name[] := ARRAY(
        SELECT attname FROM pg_constraint, LATERAL (VALUES (conrelid, conkey), (confrelid, confkey)) side(member, key), pg_attribute
        WHERE contype = 'f' AND member = ANY (lineage) AND attrelid = member AND attnum = ANY (key));
BEGIN
    INSERT INTO undo_layout
    SELECT id, nth, attnum, attname,
           (WITH RECURSIVE bases(ty, depth) AS (
                SELECT atttypid, 0 UNION ALL
                SELECT typbasetype, depth + 1 FROM bases JOIN pg_type t ON t.oid = ty WHERE typbasetype <> 0)
            SELECT format_type(ty, -1) FROM bases ORDER BY depth DESC LIMIT 1),
           coalesce('COLLATE ' || nullif(attcollation, 0)::regcollation, ''),
           is_locator, is_checked, has_stored, attgenerated <> '', attidentity = 'a', attname = ANY (linked)
    FROM undo_attributes JOIN pg_attribute ON attrelid = relation AND NOT attisdropped
        AND CASE WHEN by_number THEN attnum = number ELSE attname = name END
    WHERE id = listed.id AND format_type(atttypid, atttypmod) = type;

    IF (SELECT count(*) FROM undo_layout WHERE id = listed.id) <> (SELECT count(*) FROM undo_attributes WHERE id = listed.id)
        OR (SELECT relkind <> 'r' FROM pg_class WHERE oid = relation)
        OR NOT listed.is_keyless AND ARRAY(SELECT number FROM undo_layout WHERE id = listed.id AND is_locator ORDER BY 1)
            <> ARRAY(SELECT unnest(conkey) FROM pg_constraint WHERE conrelid = relation AND contype = 'p' ORDER BY 1)
    THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has been altered since the script was made', relation),
            DETAIL = format('It had columns (%s)%s.',
                (SELECT string_agg(format('%I %s', name, type), ', ' ORDER BY nth) FROM undo_attributes WHERE id = listed.id),
                CASE WHEN NOT listed.is_keyless THEN ' and a primary key' END),
            HINT = 'Nothing was changed. Make the script again, or copy the rows back from a backup or a delayed replica.';
    END IF;
    EXECUTE format('CREATE TYPE pg_temp.undo_row_%s AS (%s)', listed.id,
        (SELECT string_agg(format('%I %s %s', name, base, collation_clause), ', ' ORDER BY nth)
         FROM undo_layout WHERE id = listed.id));
END $$;

-- An expression that reads one of the rows of line `r` of undo_rows.
CREATE OR REPLACE FUNCTION pg_temp.undo_parsed(table_id integer, image text) RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN bool_or(has_stored)
        THEN format('(SELECT ROW(%s)::pg_temp.undo_row_%s FROM (SELECT r.%s::pg_temp.undo_row_%2$s AS v OFFSET 0) parsed
                      WHERE r.%3$s IS NOT NULL)',
            string_agg(format(CASE WHEN has_stored
                THEN 'CASE WHEN r.stored ? %2$L::text THEN pg_temp.undo_stored(pg_catalog.decode(r.stored ->> %2$L::text, ''hex''), NULL::%3$s) ELSE (v).%1$I END'
                ELSE '(v).%I' END, name, image || ' ' || nth, base), ', ' ORDER BY nth), table_id, image)
        ELSE format('r.%s::pg_temp.undo_row_%s', image, table_id) END
    FROM undo_layout WHERE id = table_id
$$;

-- A default partition gives up part of its range to each new partition. A deleted row that belongs to
-- one of those now is handed to a new entry of undo_tables.
CREATE OR REPLACE FUNCTION pg_temp.undo_reroute(listed undo_tables, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    fits text := 'action = ''insert'' AND (SELECT %s FROM (SELECT (v).* FROM (SELECT %s AS v OFFSET 0) parsed) t)';
    parsed text := pg_temp.undo_parsed(listed.id, 'restored');
    own text := pg_get_partition_constraintdef(relation);
    other record;
    new_id integer;
BEGIN
    IF own IS NULL OR NOT EXISTS (SELECT FROM pg_partitioned_table WHERE partdefid = ANY (pg_temp.undo_lineage(relation))) THEN
        RETURN;
    END IF;
    PERFORM pg_temp.undo_execute(format('UPDATE undo_rows r SET id = 0 WHERE id = %s AND %s',
        listed.id, format(fits, format('(%s) IS FALSE', own), parsed)));
    FOR other IN
        SELECT c.oid, nspname, relname FROM pg_partition_tree(pg_partition_root(relation))
        JOIN pg_class c ON c.oid = relid JOIN pg_namespace n ON n.oid = relnamespace WHERE isleaf
    LOOP
        EXIT WHEN NOT EXISTS (SELECT FROM undo_rows WHERE id = 0);
        SELECT max(id) + 1 INTO new_id FROM undo_tables;
        PERFORM pg_temp.undo_execute(format('UPDATE undo_rows r SET id = %s WHERE id = 0 AND %s',
            new_id, format(fits, pg_get_partition_constraintdef(other.oid), parsed)));
        IF EXISTS (SELECT FROM undo_rows WHERE id = new_id) THEN
            INSERT INTO undo_tables VALUES (new_id, NULL, other.nspname, other.relname, listed.is_keyless);
            INSERT INTO undo_attributes
            SELECT new_id, nth, NULL, l.name, type, l.is_locator, false, l.has_stored
            FROM undo_attributes JOIN undo_layout l USING (id, nth) WHERE id = listed.id;
        END IF;
    END LOOP;
    -- The server itself says what is wrong with a row that no partition takes.
    UPDATE undo_rows SET id = listed.id WHERE id = 0;
END $$;
