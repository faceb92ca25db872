-- Finds the rows of a table with no primary key. Identical rows are told apart only by their number.

-- The text of a regclass and its like depends on search_path, and so does the digest of its row.
CREATE OR REPLACE FUNCTION pg_temp.undo_names_objects(relation regclass) RETURNS boolean LANGUAGE sql AS $$
    WITH RECURSIVE used(id) AS (
        SELECT reltype FROM pg_class WHERE oid = relation
        UNION
        SELECT part FROM used JOIN pg_type t ON t.oid = id, LATERAL (
            VALUES (typelem), (typbasetype)
            UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
            UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) parts(part))
    SELECT count(*) > 0 FROM used JOIN pg_type t ON t.oid = id WHERE typnamespace = 'pg_catalog'::regnamespace AND typname LIKE 'reg%'
$$;

-- Fills undo_places with each line's row, and with whether a deleted row is back already.
-- Rows are looked for as they were when the script was made. But if the table has just the copies that
-- the transactions left, then what came later has been undone, and rows are looked for as they left them.
CREATE OR REPLACE FUNCTION pg_temp.undo_match_copies(table_id integer, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    is_as_left boolean;
BEGIN
    PERFORM pg_temp.undo_choose_joins(false);
    PERFORM pg_temp.undo_execute(format(
        'CREATE TEMP TABLE undo_found ON COMMIT DROP AS
         SELECT * FROM (SELECT pg_catalog.hashtextextended(ROW(%s)::text COLLATE "C", 0) AS digest, t.ctid AS place, age(t.xmin) AS age
                        FROM ONLY %s t OFFSET 0) stored
         WHERE digest IN (SELECT pg_catalog.unnest(ARRAY[digest, latest_digest]) FROM undo_rows WHERE id = %s)',
        (SELECT string_agg(format('t.%I', name), ', ' ORDER BY nth) FROM undo_layout WHERE id = table_id AND is_locator),
        relation, table_id), with_callers_path => NOT pg_temp.undo_names_objects(relation));
    -- What others wrote before the last of the transactions changed a row is part of how they left it.
    DELETE FROM undo_copies c
    USING (SELECT digest, max(left_at) AS left_at FROM undo_rows WHERE id = table_id
        AND EXISTS (SELECT FROM undo_copies WHERE changed_at IS NOT NULL) GROUP BY digest) r
    WHERE c.id = table_id AND c.digest = r.digest AND c.changed_at <= r.left_at;
    CREATE TEMP TABLE undo_counts ON COMMIT DROP AS
    SELECT digest, sum(stored)::bigint AS stored, sum(made)::bigint AS made, sum(as_left)::bigint AS as_left,
           bool_or(is_left) AS is_left
    FROM (SELECT digest, 1 AS stored, 0 AS made, 0 AS as_left, NULL::boolean AS is_left FROM undo_found
          UNION ALL SELECT digest, 0, made, as_left, NULL FROM undo_copies WHERE id = table_id
          UNION ALL SELECT digest, 0, 0, 0, true FROM undo_rows WHERE id = table_id
          UNION ALL SELECT latest_digest, 0, 0, 0, false FROM undo_rows WHERE id = table_id AND latest_digest <> digest) every
    GROUP BY digest HAVING count(is_left) > 0;
    ANALYZE undo_found, undo_counts;

    is_as_left := NOT EXISTS (SELECT FROM undo_counts WHERE is_left AND stored <> as_left) AND (
        EXISTS (SELECT FROM undo_counts WHERE stored <> made)
        OR EXISTS (SELECT FROM undo_rows WHERE id = table_id AND is_gone)
        OR (SELECT count(*) > 0 FROM undo_rows r WHERE id = table_id AND hint IS NOT NULL
            AND NOT EXISTS (SELECT FROM undo_found f WHERE f.digest = r.latest_digest AND f.place = r.hint)));

    -- The nth line with a digest takes the nth copy: first those at the lines' own places, then the newest.
    CREATE TEMP TABLE undo_places ON COMMIT DROP AS
    WITH wanted AS (
             SELECT line, hint, action = 'insert' AS is_insert,
                    CASE WHEN action = 'insert' OR is_as_left THEN digest ELSE latest_digest END AS digest
             FROM undo_rows WHERE id = table_id),
         numbered AS (
             SELECT *, row_number() OVER copies AS nth, count(*) OVER (PARTITION BY digest, is_insert) AS total
             FROM wanted WINDOW copies AS (PARTITION BY digest, is_insert ORDER BY line)),
         ranked AS (
             SELECT f.digest, f.place, row_number() OVER (PARTITION BY f.digest ORDER BY w.line, f.age) AS nth
             FROM undo_found f LEFT JOIN wanted w ON w.digest = f.digest AND w.hint = f.place)
    SELECT n.line,
           CASE WHEN NOT is_insert AND (is_as_left OR n.nth <= n.total - (c.made - c.stored)) THEN k.place END AS place,
           is_insert AND n.nth <= c.stored - c.as_left AS is_back
    FROM numbered n LEFT JOIN undo_counts c USING (digest) LEFT JOIN ranked k ON k.digest = n.digest AND k.nth = n.nth;
    DROP TABLE undo_found, undo_counts;
    CREATE UNIQUE INDEX ON undo_places (line);
END $$;
