-- Works out what to do to one table, in undo_plan_ID.

-- An expression for the place of the row whose primary key is in `image`.
CREATE OR REPLACE FUNCTION pg_temp.undo_find_by_key(relation regclass, image text, condition text)
RETURNS text LANGUAGE sql AS $$
    SELECT format('(SELECT t.ctid FROM ONLY %s t WHERE %s AND %s LIMIT 1)', relation, condition,
        string_agg(pg_temp.undo_compare(format('t.%I', attname), amopopr, format('(%s).%I', image, attname), k.collation_id), ' AND '))
    FROM pg_index
    CROSS JOIN unnest(indkey::smallint[], indclass::oid[], indcollation::oid[]) AS k(number, class, collation_id)
    JOIN pg_attribute ON attrelid = indrelid AND attnum = k.number
    JOIN pg_opclass c ON c.oid = k.class
    JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
        AND amopstrategy = 3
    WHERE indrelid = relation AND indisprimary
$$;

-- In the plan, `place` is the row that a line changes or, for an insert, the one that has its key.
-- `after` has the values to write. It and `before` also have the columns of foreign keys.
-- A doubtful row has lost its key since. Whatever has that now is taken for it only if all else is alike.
-- Values are compared by their bytes, which every type has and which tell 1.0 from 1.00.
CREATE OR REPLACE FUNCTION pg_temp.undo_make_plan(listed undo_tables, relation regclass) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    row_type text := 'pg_temp.undo_row_' || listed.id;
    is_unchanged text;
    is_same_row text;
    before text;
    after text;
    label text;
    located text;
BEGIN
    SELECT coalesce(string_agg(format('(substr(p.mask, %s, 1) <> ''1'' OR pg_catalog.record_image_eq(ROW(t.%2$I::%3$s), ROW((p.present).%2$I)))',
               nth, name, base), ' AND ') FILTER (WHERE is_checked AND NOT is_generated), 'true'),
           coalesce(string_agg(format('(substr(p.mask, %s, 1) <> ''2'' OR pg_catalog.record_image_eq(ROW(t.%2$I::%3$s), ROW((known.image).%2$I)))',
            nth, name, base), ' AND ') FILTER (WHERE NOT is_locator AND NOT is_generated), 'true'),
        CASE WHEN bool_or(is_in_foreign_key) THEN format('CASE WHEN p.place IS NOT NULL THEN ROW(%s)::%s END',
               string_agg(CASE WHEN is_in_foreign_key THEN format('t.%I', name) ELSE 'NULL' END, ', ' ORDER BY nth), row_type)
               ELSE 'NULL::' || row_type END,
           CASE WHEN bool_or(is_in_foreign_key) THEN format('CASE WHEN p.action <> ''delete'' THEN ROW(%s)::%s END',
               string_agg(format(CASE WHEN is_in_foreign_key
                   THEN 'CASE WHEN p.place IS NULL OR p.is_doubtful OR substr(p.mask, %2$s, 1) = ''1'' THEN (p.restored).%1$I ELSE t.%1$I END'
                   ELSE '(p.restored).%I' END, name, nth), ', ' ORDER BY nth), row_type)
               ELSE 'p.restored' END,
           format('ROW(%s)::text', string_agg(format('(p.key).%I', name), ', ' ORDER BY nth) FILTER (WHERE is_locator))
    INTO is_unchanged, is_same_row, before, after, label FROM undo_layout WHERE id = listed.id;

    IF listed.is_keyless THEN
        PERFORM pg_temp.undo_match_copies(listed.id, relation);
        label := 'p.summary';
        located := 'SELECT q.*, place, coalesce(is_back, false) AS is_back, false AS is_doubtful
                    FROM parsed q JOIN undo_places USING (line)';
    ELSE
        -- A row whose key was changed later is followed, as long as nothing else has written it since.
        located := format(
            'SELECT q.*, coalesce(followed, %s) AS place, false AS is_back,
                    followed IS NULL AND (is_gone OR is_moved) AS is_doubtful
             FROM (SELECT *, CASE WHEN is_moved THEN %s END AS followed FROM parsed q OFFSET 0) q',
            pg_temp.undo_find_by_key(relation, 'q.key', 'true'),
            pg_temp.undo_find_by_key(relation, 'q.moved', '(q.writer IS NULL OR t.xmin = q.writer)'));
    END IF;
    PERFORM pg_temp.undo_choose_joins(true);
    PERFORM pg_temp.undo_execute(format(
        'CREATE TEMP TABLE undo_plan_%1$s ON COMMIT DROP AS
         WITH parsed AS NOT MATERIALIZED (
             SELECT *, coalesce(given_key, restored) AS key FROM (
                 SELECT line, action, mask, pair, writer, is_gone, is_contested, is_whole, r.moved IS NOT NULL AS is_moved,
                        left(coalesce(r.label, r.present, r.restored), 500) AS summary,
                        %2$s AS restored, %3$s AS present, %4$s AS given_key, %5$s AS moved
                 FROM undo_rows r WHERE id = %1$s OFFSET 0) r)
         SELECT p.line, p.action, p.mask, p.place, p.is_contested, p.is_whole, p.is_doubtful, p.pair, false AS is_dragged,
                p.is_contested OR CASE p.action WHEN ''insert'' THEN p.place IS NOT NULL OR p.is_back
                                                ELSE p.place IS NULL OR NOT (%6$s)
                        OR p.is_doubtful AND (p.action = ''update'' OR p.pair IS NOT NULL) AND NOT (p.is_whole
                            AND EXISTS (SELECT FROM (VALUES (p.restored), (p.present)) known(image) WHERE %12$s)) END AS is_conflict,
                %7$s COLLATE "C" AS label, %8$s AS before, %9$s AS after
         FROM (%10$s OFFSET 0) p LEFT JOIN ONLY %11$s t ON t.ctid = p.place',
        listed.id, pg_temp.undo_parsed(listed.id, 'restored'), pg_temp.undo_parsed(listed.id, 'present'),
        pg_temp.undo_parsed(listed.id, 'key'), pg_temp.undo_parsed(listed.id, 'moved'),
        is_unchanged, label, before, after, located, relation, is_same_row));
    IF listed.is_keyless THEN
        DROP TABLE undo_places;
    END IF;
    EXECUTE format('ANALYZE undo_plan_%s (action, is_conflict)', listed.id);
END $$;
