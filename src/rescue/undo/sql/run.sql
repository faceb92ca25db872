-- A name that the client's encoding lacks would fail the script as its report is sent.
CREATE OR REPLACE FUNCTION pg_temp.undo_printable(name text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM convert_to(name, pg_client_encoding());
    RETURN name;
EXCEPTION WHEN untranslatable_character OR character_not_in_repertoire THEN
    RETURN encode(convert_to(name, getdatabaseencoding()), 'escape');
END $$;

-- Locks the tables and plans what to do to each. These are the settings under which the rows were
-- turned into text. Returns the tables by their ids.
CREATE OR REPLACE FUNCTION pg_temp.undo_prepare(is_same_database boolean) RETURNS regclass[] LANGUAGE plpgsql
SET DateStyle = 'ISO, MDY' SET IntervalStyle = postgres SET TimeZone = 'GMT' SET extra_float_digits = 1
SET bytea_output = hex SET lc_monetary = 'C' SET xmloption = content SET array_nulls = on
AS $$
DECLARE
    listed undo_tables;
    relations regclass[];
    relation regclass;
    last_id integer := 0;
BEGIN
    PERFORM pg_temp.undo_lock_all(ARRAY(SELECT to_regclass(pg_temp.undo_name(t, is_same_database)) FROM undo_tables t ORDER BY id));
    -- Rerouting adds tables on the way.
    LOOP
        SELECT * INTO listed FROM undo_tables WHERE id > last_id ORDER BY id LIMIT 1;
        EXIT WHEN NOT FOUND;
        last_id := listed.id;
        relation := pg_temp.undo_lock(listed, is_same_database);
        relations[listed.id] := relation;
        PERFORM pg_temp.undo_describe(listed, relation, coalesce(is_same_database AND relation = listed.table_oid, false));
        PERFORM pg_temp.undo_reroute(listed, relation);
    END LOOP;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        PERFORM pg_temp.undo_make_plan(listed, relations[listed.id]);
    END LOOP;
    RETURN relations;
END $$;

-- Every change to the user's tables is made by this one call, so the script is all or nothing even
-- where psql carries on after an error. Rows are written under the caller's settings, which the
-- tables' own checks and indexes may count on. Triggers, rules and cascades have had their effects,
-- which are undone along with the rest, so they are off.
CREATE OR REPLACE FUNCTION pg_temp.undo_run(expected_lines bigint, on_conflict text, is_several boolean, made_in text)
RETURNS TABLE (undo_xid xid, relation text, inserted bigint, updated bigint, deleted bigint, conflicts bigint) LANGUAGE plpgsql
SET session_replication_role = replica SET row_security = off SET search_path = pg_catalog, pg_temp
SET quote_all_identifiers = off SET jit = off SET enable_indexscan = on SET enable_tidscan = on SET enable_sort = on
SET enable_nestloop = on SET enable_seqscan = on SET enable_hashjoin = on SET enable_mergejoin = on
AS $$
DECLARE
    listed undo_tables;
    relations regclass[];
    counts bigint[];
    reported timestamptz := clock_timestamp();
BEGIN
    IF expected_lines <> (SELECT count(*) FROM undo_tables) + (SELECT count(*) FROM undo_attributes)
        + (SELECT count(*) FROM undo_rows) + (SELECT count(*) FROM undo_copies)
    THEN
        RAISE data_exception USING MESSAGE = 'the undo script is incomplete',
            HINT = 'Nothing was changed. Look for an earlier error, or save the script again.';
    END IF;
    IF (SELECT count(*) > 1 FROM undo_tables) THEN
        CREATE INDEX ON undo_rows (id);
        CREATE INDEX ON undo_copies (id);
        CREATE INDEX ON undo_attributes (id);
        CREATE INDEX ON undo_layout (id);
    END IF;
    ANALYZE undo_rows (id, action, digest, latest_digest, hint), undo_copies (id, digest);

    relations := pg_temp.undo_prepare((SELECT concat_ws('/', system_identifier, d.oid) = made_in
                                       FROM pg_control_system(), pg_database d WHERE datname = current_database()));
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        IF NOT listed.is_keyless THEN
            PERFORM pg_temp.undo_share_places(listed.id, on_conflict = 'overwrite', is_several);
        END IF;
    END LOOP;
    PERFORM pg_temp.undo_join_halves(relations);
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        counts[listed.id] := pg_temp.undo_resolve(listed, relations[listed.id], on_conflict);
    END LOOP;

    undo_xid := pg_current_xact_id()::xid;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        relation := pg_temp.undo_printable(relations[listed.id]::text);
        IF clock_timestamp() > reported + interval '5 seconds' THEN
            RAISE NOTICE 'walgate is restoring table %', relation;
            reported := clock_timestamp();
        END IF;
        SELECT * INTO inserted, updated, deleted FROM pg_temp.undo_write(listed.id, relations[listed.id]);
        conflicts := counts[listed.id];
        RETURN NEXT;
    END LOOP;
    FOR listed IN SELECT * FROM undo_tables ORDER BY id LOOP
        PERFORM pg_temp.undo_check_constraints(listed.id, relations[listed.id]);
        EXECUTE format('DROP TABLE undo_plan_%1$s; DROP TYPE pg_temp.undo_row_%1$s', listed.id);
    END LOOP;
END $$;
