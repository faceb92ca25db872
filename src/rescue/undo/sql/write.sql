-- Carries out one table's plan.

-- session_replication_role leaves ENABLE ALWAYS and ENABLE REPLICA triggers and rules on. This
-- turns them off, and returns the statements that turn them on again.
CREATE OR REPLACE FUNCTION pg_temp.undo_silence(relation regclass) RETURNS SETOF text LANGUAGE plpgsql AS $$
DECLARE
    active record;
BEGIN
    FOR active IN
        SELECT 'TRIGGER' AS kind, tgname AS name, tgenabled AS mode
        FROM pg_trigger WHERE tgrelid = relation AND tgenabled IN ('A', 'R')
        UNION ALL
        SELECT 'RULE', rulename, ev_enabled FROM pg_rewrite WHERE ev_class = relation AND ev_enabled IN ('A', 'R')
    LOOP
        EXECUTE format('ALTER TABLE ONLY %s DISABLE %s %I', relation, active.kind, active.name);
        RETURN NEXT format('ALTER TABLE ONLY %s ENABLE %s %s %I',
            relation, CASE active.mode WHEN 'A' THEN 'ALWAYS' ELSE 'REPLICA' END, active.kind, active.name);
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_write(
    table_id integer, relation regclass, OUT inserted bigint, OUT updated bigint, OUT deleted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    writable smallint[];
    settable smallint[];
    reactivations text[] := ARRAY(SELECT pg_temp.undo_silence(relation));
    reactivation text;
    deletion text := 'DELETE FROM ONLY %s t USING undo_plan p WHERE t.ctid = p.place AND p.id = %s AND p.restored IS %s';
    to_insert text := 'present IS NULL';
BEGIN
    SELECT array_agg(attnum), array_agg(attnum) FILTER (WHERE attidentity <> 'a') INTO writable, settable
    FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated = '';
    SELECT count(*) FILTER (WHERE present IS NULL), count(*) FILTER (WHERE present <> restored),
           count(*) FILTER (WHERE restored IS NULL)
    INTO inserted, updated, deleted FROM undo_plan WHERE id = table_id;

    PERFORM pg_temp.undo_choose_joins(true);
    IF deleted > 0 THEN
        PERFORM pg_temp.undo_execute(relation, format(deletion, relation, table_id, 'NULL'));
    END IF;
    IF updated > 0 THEN
        BEGIN
            PERFORM pg_temp.undo_execute(relation, format('UPDATE ONLY %s t SET %s FROM %s p WHERE t.ctid = p.place',
                relation, pg_temp.undo_columns(relation, settable, '%1$I = (p.after).%1$I'),
                pg_temp.undo_planned(table_id, relation, 'present <> restored')));
        -- Rows that exchanged unique values must all make way first. A true conflict comes up again.
        EXCEPTION WHEN unique_violation OR exclusion_violation THEN
            PERFORM pg_temp.undo_execute(relation, format(deletion, relation, table_id, 'NOT NULL'));
            to_insert := 'restored IS NOT NULL';
            SELECT inserted + updated, 0, deleted + updated INTO inserted, updated, deleted;
        END;
    END IF;
    IF inserted > 0 THEN
        PERFORM pg_temp.undo_execute(relation, format('INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s p',
            relation, nullif('(' || pg_temp.undo_columns(relation, writable, '%I') || ')', '()'),
            pg_temp.undo_columns(relation, writable, '(p.after).%I'),
            pg_temp.undo_planned(table_id, relation, to_insert)));
    END IF;

    FOREACH reactivation IN ARRAY reactivations LOOP
        EXECUTE reactivation;
    END LOOP;
END $$;
