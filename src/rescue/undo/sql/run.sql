-- Finds a table and locks out its writers, so that what has been checked stays true.
CREATE OR REPLACE FUNCTION pg_temp.undo_lock(listed undo_tables) RETURNS regclass LANGUAGE plpgsql AS $$
DECLARE
    relation regclass;
BEGIN
    EXECUTE format('LOCK ONLY %I.%I IN EXCLUSIVE MODE', listed.schema_name, listed.table_name);
    relation := format('%I.%I', listed.schema_name, listed.table_name);
    IF listed.columns <> (
            SELECT coalesce(string_agg(format('%I %s', attname, format_type(atttypid, atttypmod)), ', ' ORDER BY attnum), '')
            FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped)
        OR NOT (listed.is_keyless OR EXISTS (SELECT FROM pg_index WHERE indrelid = relation AND indisprimary))
        OR (SELECT relkind <> 'r' FROM pg_class WHERE oid = relation)
    THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has been altered since the script was made', relation),
            DETAIL = format('It had columns (%s)%s.', listed.columns, CASE WHEN NOT listed.is_keyless THEN ' and a primary key' END),
            HINT = 'Nothing was changed. Copy the rows back from the delayed replica.';
    END IF;
    RETURN relation;
END $$;

-- A name that the client's encoding lacks would fail the script as its report is sent.
CREATE OR REPLACE FUNCTION pg_temp.undo_printable(name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM convert_to(name, pg_client_encoding());
    RETURN name;
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN encode(convert_to(name, getdatabaseencoding()), 'escape');
END $$;

-- Every change to the user's tables is made by this one call, so the script is all or nothing even
-- where psql carries on after an error. The settings are those that the rows were written under.
CREATE OR REPLACE FUNCTION pg_temp.undo_run(expected_lines bigint)
RETURNS TABLE (undo_xid xid, relation text, inserted bigint, updated bigint, deleted bigint) LANGUAGE plpgsql
SET session_replication_role = replica SET row_security = off SET search_path = pg_catalog, pg_temp
SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'GMT' SET extra_float_digits = 1
SET bytea_output = hex SET lc_monetary = 'C' SET quote_all_identifiers = off SET xmloption = content
SET array_nulls = on SET jit = off SET enable_indexscan = on SET enable_tidscan = on SET enable_sort = on
SET enable_nestloop = on SET enable_seqscan = on SET enable_hashjoin = on SET enable_mergejoin = on
AS $$
DECLARE
    listed undo_tables;
    relations regclass[];
BEGIN
    IF expected_lines <> (SELECT count(*) FROM undo_tables) + (SELECT count(*) FROM undo_rows)
        + (SELECT count(*) FROM undo_copies)
    THEN
        RAISE data_exception USING MESSAGE = 'the undo script is incomplete',
            HINT = 'Nothing was changed. Look for an earlier error, or save the script again.';
    END IF;
    CREATE INDEX ON undo_rows (id);
    CREATE INDEX ON undo_copies (id);
    CREATE INDEX ON undo_plan (id);
    ANALYZE undo_rows (id, sign), undo_copies (id);

    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        relations[listed.id] := pg_temp.undo_lock(listed);
    END LOOP;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        PERFORM pg_temp.undo_make_plan(listed.id, relations[listed.id]);
        IF listed.is_keyless THEN
            PERFORM pg_temp.undo_check_copies(listed.id, relations[listed.id]);
        END IF;
    END LOOP;
    ANALYZE undo_plan (id);

    undo_xid := pg_current_xact_id()::xid;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        relation := pg_temp.undo_printable(relations[listed.id]::text);
        SELECT * INTO inserted, updated, deleted FROM pg_temp.undo_write(listed.id, relations[listed.id]);
        RETURN NEXT;
    END LOOP;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        PERFORM pg_temp.undo_check_constraints(listed.id, relations[listed.id]);
    END LOOP;
END $$;
