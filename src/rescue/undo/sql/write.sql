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

-- The server computes a generated column again. A function that only claims to be immutable can then
-- give another value, as when it uses TimeZone.
CREATE OR REPLACE FUNCTION pg_temp.undo_check_generated(table_id integer, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    generated record;
    label text;
BEGIN
    FOR generated IN
        SELECT nth, name, base, format_type(atttypid, atttypmod) AS type, pg_get_expr(adbin, adrelid) AS expression
        FROM undo_layout JOIN pg_attribute ON attrelid = relation AND attnum = number
        JOIN pg_attrdef ON adrelid = relation AND adnum = number WHERE id = table_id AND is_generated
    LOOP
        label := pg_temp.undo_query(format(
            'SELECT p.label FROM %s p WHERE substr(p.mask, %s, 1) = ''1''
                 AND (SELECT pg_catalog.record_image_ne(ROW((%s)::%s::%s), ROW(t.%I))
                      FROM (SELECT %s::oid AS tableoid, (p.after).*) t) LIMIT 1',
            pg_temp.undo_planned(table_id, 'action = ''insert'''), generated.nth, generated.expression, generated.type,
            generated.base, generated.name, relation::oid));
        IF label IS NOT NULL THEN
            RAISE object_not_in_prerequisite_state USING
                MESSAGE = format('generated column %I of table %s would not get its old value', generated.name, relation),
                DETAIL = format('Its expression gives another value for row %s.', left(label, 500)),
                HINT = 'Nothing was changed. Use the settings, such as TimeZone, under which the row was written.';
        END IF;
    END LOOP;
END $$;

-- Deletes rows and inserts them again with their restored values. Returns how many. All are deleted
-- before the first is inserted, as the count must be known by then.
CREATE OR REPLACE FUNCTION pg_temp.undo_replace(table_id integer, relation regclass, condition text)
RETURNS bigint LANGUAGE sql AS $$
    SELECT pg_temp.undo_query(format(
        'WITH gone AS (DELETE FROM ONLY %1$s t USING %2$s p WHERE t.ctid = p.place RETURNING %3$s),
              back AS (INSERT INTO %1$s (%4$s) OVERRIDING SYSTEM VALUE SELECT * FROM gone WHERE (SELECT count(*) FROM gone) > 0::bigint)
         SELECT count(*) FROM gone', relation, pg_temp.undo_planned(table_id, condition),
        string_agg(format(CASE WHEN nth IS NULL THEN 't.%I'
            ELSE 'CASE substr(p.mask, %2$s, 1) WHEN ''1'' THEN (p.after).%1$I ELSE t.%1$I END' END, attname, nth), ', ' ORDER BY attnum),
        string_agg(quote_ident(attname), ', ' ORDER BY attnum)))::bigint
    FROM pg_attribute LEFT JOIN undo_layout ON id = table_id AND number = attnum
    WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
$$;

-- Sets only the changed columns. Returns the number of rows that had to be replaced instead.
CREATE OR REPLACE FUNCTION pg_temp.undo_update(table_id integer, relation regclass) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    assignments text;
    changes_identity text;
BEGIN
    -- UPDATE cannot set a GENERATED ALWAYS identity.
    EXECUTE format(
        'WITH masks AS (SELECT DISTINCT mask FROM undo_plan_%1$s WHERE action = ''update'')
         SELECT string_agg(format($1, name, nth), '', '') FILTER (WHERE NOT is_fixed),
                string_agg(format($2, name, nth), '' OR '') FILTER (WHERE is_fixed)
         FROM undo_layout WHERE id = %1$s AND NOT is_generated AND (SELECT bool_or(substr(mask, nth, 1) = ''1'') FROM masks)', table_id)
    INTO assignments, changes_identity
    USING '%1$I = CASE substr(p.mask, %2$s, 1) WHEN ''1'' THEN (p.after).%1$I ELSE t.%1$I END', 'substr(mask, %2$s, 1) = ''1''';
    PERFORM pg_temp.undo_choose_joins(true);
    IF assignments IS NOT NULL THEN
        PERFORM pg_temp.undo_execute(format('UPDATE ONLY %s t SET %s FROM %s p WHERE t.ctid = p.place', relation, assignments,
            pg_temp.undo_planned(table_id, format('action = ''update'' AND NOT (%s)', coalesce(changes_identity, 'false')))));
    END IF;
    IF changes_identity IS NULL THEN
        RETURN 0;
    END IF;
    RETURN pg_temp.undo_replace(table_id, relation, format('action = ''update'' AND (%s)', changes_identity));
-- Rows that exchanged unique values must all make way first. A true conflict comes up again.
EXCEPTION WHEN unique_violation OR exclusion_violation THEN
    PERFORM pg_temp.undo_choose_joins(true);
    RETURN pg_temp.undo_replace(table_id, relation, 'action = ''update''');
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_write(
    table_id integer, relation regclass, OUT inserted bigint, OUT updated bigint, OUT deleted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    reactivations text[] := ARRAY(SELECT pg_temp.undo_silence(relation));
    reactivation text;
    replaced bigint := 0;
    masks text[];
    given text;
BEGIN
    PERFORM pg_temp.undo_choose_joins(false);
    EXECUTE format(
        'SELECT coalesce(sum(lines) FILTER (WHERE action = ''insert''), 0), coalesce(sum(lines) FILTER (WHERE action = ''update''), 0),
                coalesce(sum(lines) FILTER (WHERE action = ''delete''), 0), array_agg(mask) FILTER (WHERE action = ''insert'')
         FROM (SELECT action, mask, count(*) AS lines FROM undo_plan_%s GROUP BY 1, 2) counted', table_id)
    INTO inserted, updated, deleted, masks;
    PERFORM pg_temp.undo_check_generated(table_id, relation);
    PERFORM pg_temp.undo_warn_of_unlogged(table_id, relation, inserted, updated);

    PERFORM pg_temp.undo_choose_joins(true);
    IF deleted > 0 THEN
        PERFORM pg_temp.undo_execute(format(
            'DELETE FROM ONLY %s t USING undo_plan_%s p WHERE t.ctid = p.place AND p.action = ''delete''', relation, table_id));
    END IF;
    IF updated > 0 THEN
        replaced := pg_temp.undo_update(table_id, relation);
    END IF;
    -- A column that is not given was added later, and gets its default.
    FOREACH given IN ARRAY coalesce(masks, '{}') LOOP
        PERFORM pg_temp.undo_execute(format('INSERT INTO %s %s OVERRIDING SYSTEM VALUE SELECT %s FROM %s p',
            relation, '(' || string_agg(quote_ident(name), ', ' ORDER BY nth) || ')',
            string_agg(format('(p.after).%I', name), ', ' ORDER BY nth),
            pg_temp.undo_planned(table_id, format('action = ''insert'' AND mask = %L', given))))
        FROM undo_layout WHERE id = table_id AND NOT is_generated AND substr(given, nth, 1) = '1';
    END LOOP;
    SELECT inserted + replaced, updated - replaced, deleted + replaced INTO inserted, updated, deleted;

    FOREACH reactivation IN ARRAY reactivations LOOP
        EXECUTE reactivation;
    END LOOP;
END $$;
