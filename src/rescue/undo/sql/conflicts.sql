-- Rows that are not as the transactions left them.

-- Settles which line a row belongs to, where several have found the same key.
CREATE OR REPLACE FUNCTION pg_temp.undo_share_places(table_id integer, overwrites boolean, is_several boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changes_key text := (SELECT string_agg(format('substr(other.mask, %s, 1) = ''1''', nth), ' OR ')
                         FROM undo_layout WHERE id = table_id AND is_locator);
BEGIN
    PERFORM pg_temp.undo_choose_joins(false);
    -- A row that is known to have gone elsewhere gives way to the one that has its key now.
    EXECUTE format(
        'UPDATE undo_plan_%1$s SET place = NULL, is_conflict = true WHERE line IN (
             SELECT line FROM (SELECT line, row_number() OVER (PARTITION BY place ORDER BY is_doubtful, line DESC) AS nth
                               FROM undo_plan_%1$s WHERE action <> ''insert'' AND place IS NOT NULL) claims WHERE nth > 1)', table_id);
    -- A key is free if the undo itself takes it from the row that has it.
    EXECUTE format(
        'UPDATE undo_plan_%1$s p SET place = NULL, before = NULL, is_conflict = p.is_contested FROM undo_plan_%1$s other
         WHERE p.action = ''insert'' AND other.action <> ''insert'' AND other.place = p.place
             AND (%2$L OR NOT other.is_conflict) AND (other.action = ''delete'' OR %3$s)', table_id, overwrites, changes_key);
    -- A key that was deleted twice has been inserted in between. Only one of its rows can come back.
    IF is_several THEN
        EXECUTE format(
            'UPDATE undo_plan_%1$s SET action = ''none'', is_conflict = true WHERE line IN (
                 SELECT line FROM (SELECT line, row_number() OVER (PARTITION BY label ORDER BY line %2$s) AS nth
                                   FROM undo_plan_%1$s WHERE action = ''insert'') claims WHERE nth > 1)',
            table_id, CASE WHEN overwrites THEN 'ASC' ELSE 'DESC' END);
    END IF;
END $$;

-- A row goes back to another partition whole or not at all, so each half shares the other's conflict.
-- The columns that the transactions left alone go with it as they are now.
CREATE OR REPLACE FUNCTION pg_temp.undo_join_halves(relations regclass[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    ids integer[] := ARRAY(SELECT DISTINCT id FROM undo_rows WHERE pair IS NOT NULL);
    table_id integer;
    route record;
BEGIN
    PERFORM pg_temp.undo_choose_joins(false);
    CREATE TEMP TABLE undo_pairs (pair bigint) ON COMMIT DROP;
    FOREACH table_id IN ARRAY ids LOOP
        EXECUTE format('UPDATE undo_plan_%s SET place = NULL, before = NULL
            WHERE pair IS NOT NULL AND action = ''delete'' AND is_doubtful AND is_conflict', table_id);
        EXECUTE format('INSERT INTO undo_pairs SELECT pair FROM undo_plan_%s WHERE is_conflict', table_id);
    END LOOP;
    FOREACH table_id IN ARRAY ids LOOP
        EXECUTE format('UPDATE undo_plan_%s SET is_conflict = true, is_dragged = true
            WHERE NOT is_conflict AND pair IN (TABLE undo_pairs)', table_id);
    END LOOP;
    DROP TABLE undo_pairs;
    FOR route IN SELECT DISTINCT a.id AS source, b.id AS target FROM undo_rows a JOIN undo_rows b USING (pair)
        WHERE ids <> '{}' AND a.action = 'delete' AND b.action = 'insert'
    LOOP
        PERFORM pg_temp.undo_execute(format(
            'UPDATE undo_plan_%1$s p SET after = ROW(%2$s)::pg_temp.undo_row_%1$s, mask = %3$L::text
            FROM undo_plan_%4$s other JOIN ONLY %5$s t ON t.ctid = other.place WHERE other.pair = p.pair',
            route.target,
            string_agg(format('CASE substr(p.mask, %s, 1) WHEN ''1'' THEN (p.after).%2$I ELSE t.%2$I::%3$s END', nth, name, base), ', ' ORDER BY nth),
            repeat('1', count(*)::integer), route.source, relations[route.source]))
        FROM undo_layout WHERE id = route.target;
    END LOOP;
END $$;

-- Reports the conflicts, and leaves only the lines that are to be carried out. Returns their number.
CREATE OR REPLACE FUNCTION pg_temp.undo_resolve(listed undo_tables, relation regclass, on_conflict text)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    plan text := 'undo_plan_' || listed.id;
    most_reported constant integer := 1000;
    message text := format('table %s is not as the transaction left it', relation);
    conflicts bigint;
    conflict record;
    detail text;
BEGIN
    EXECUTE format('SELECT count(*) FROM %s WHERE is_conflict', plan) INTO conflicts;
    FOR conflict IN EXECUTE format(
        'SELECT *, action = ''update'' AND (place IS NULL OR is_doubtful) AND NOT is_whole AS is_lost FROM %s WHERE is_conflict
        ORDER BY is_lost DESC, line LIMIT %s', plan, most_reported)
    LOOP
        detail := format('%s %s %s.', CASE WHEN listed.is_keyless THEN 'Row' ELSE 'The row with key' END, left(conflict.label, 500),
            CASE WHEN conflict.is_contested OR conflict.action = 'none' THEN 'was changed between two of the transactions'
                 WHEN conflict.is_dragged THEN 'was moved between partitions, and is in conflict in the other one'
                WHEN conflict.action = 'insert' THEN 'exists again'
                 WHEN conflict.place IS NULL THEN 'is no longer there'
                WHEN conflict.is_doubtful THEN 'is not the one that had this key'
                 ELSE 'has another value in a column that the transaction wrote' END);
        IF on_conflict = 'fail' THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = message,
                DETAIL = format('%s Rows in conflict: %s.', detail, conflicts),
                HINT = 'Nothing was changed. Unless it has been undone before, give ''skip'' or ''overwrite'' as on_conflict, '
                    || 'or undo the later transaction with it.';
        ELSIF on_conflict = 'overwrite' AND conflict.is_lost THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = message,
                DETAIL = detail || ' Not all of its values are known, so it cannot be put back.',
                HINT = 'Nothing was changed. Make the script again, or give ''skip'' as on_conflict.';
        END IF;
        RAISE WARNING USING DETAIL = detail, MESSAGE = format('a row of table %s is in conflict, and is %s',
            relation, CASE on_conflict WHEN 'skip' THEN 'skipped' ELSE 'overwritten' END);
    END LOOP;
    IF conflicts > most_reported THEN
        RAISE WARNING 'table % has % more rows in conflict', relation, conflicts - most_reported;
    END IF;

    IF conflicts > 0 THEN
        EXECUTE format('DELETE FROM %s WHERE is_conflict AND (%L OR action = ''none'' OR action = ''delete'' AND place IS NULL)',
            plan, on_conflict = 'skip');
        EXECUTE format(
            'UPDATE %s SET action = CASE WHEN place IS NULL THEN ''insert'' ELSE ''update'' END,
                           mask = CASE WHEN place IS NULL OR is_doubtful OR pair IS NOT NULL THEN translate(mask, ''2'', ''1'') ELSE mask END
             WHERE is_conflict AND action <> ''delete''', plan);
    END IF;
    RETURN conflicts;
END $$;
