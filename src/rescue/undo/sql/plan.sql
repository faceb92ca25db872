-- Works out what to do to one table, and checks that its rows are as the transaction left them.

CREATE OR REPLACE FUNCTION pg_temp.undo_moved_on(relation regclass, detail text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE object_not_in_prerequisite_state USING
        MESSAGE = format('table %s is not as the transaction left it', relation),
        DETAIL = detail,
        HINT = 'Nothing was changed. Either the script has been run before, or a later change must be undone first.';
END $$;

-- A query for the net effect, as pairs of rows. A version that was both written and removed
-- cancels out. Two rows are paired, to make an UPDATE, if they have the same primary key or else
-- the same step. UPDATE cannot set a GENERATED ALWAYS identity, so that must be the same too.
CREATE OR REPLACE FUNCTION pg_temp.undo_net_effect(table_id integer, relation regclass, key smallint[])
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    fixed smallint[] := ARRAY(SELECT attnum FROM pg_attribute
        WHERE attrelid = relation AND attidentity = 'a' AND NOT attisdropped);
BEGIN
    IF (SELECT min(sign) = max(sign) FROM undo_rows WHERE id = table_id) THEN
        RETURN format(
            'SELECT CASE sign WHEN 1 THEN image END AS present, CASE sign WHEN -1 THEN image END AS restored
             FROM undo_rows WHERE id = %s', table_id);
    END IF;
    RETURN format(
        'WITH counted AS (
             SELECT step, sign, image, sum(sign) OVER (PARTITION BY image) AS net,
                    row_number() OVER (PARTITION BY image, sign ORDER BY step * sign DESC) AS nth
             FROM undo_rows WHERE id = %s),
         parsed AS (SELECT step, sign, image, image::%s AS r FROM counted WHERE nth <= net * sign OFFSET 0),
         keyed AS (SELECT step, sign, image, ROW(%s)::text COLLATE "C" AS key,
                          ROW(%s)::text COLLATE "C" AS fixed FROM parsed),
         paired AS (SELECT sign, image, fixed, %s AS pair FROM keyed)
         SELECT max(image) FILTER (WHERE sign = 1) AS present, max(image) FILTER (WHERE sign = -1) AS restored
         FROM paired GROUP BY pair, fixed',
        table_id, (SELECT reltype::regtype FROM pg_class WHERE oid = relation),
        pg_temp.undo_columns(relation, key, '(r).%I'), pg_temp.undo_columns(relation, fixed, '(r).%I'),
        CASE WHEN key IS NULL THEN 'step'
             ELSE 'CASE count(*) OVER (PARTITION BY key) WHEN 2 THEN key ELSE step::text END' END);
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_make_plan(table_id integer, relation regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    image text := pg_temp.undo_image(relation);
    key smallint[];
    same_key text;
    missing text;
BEGIN
    SELECT array_agg(k.number ORDER BY k.nth),
           string_agg(pg_temp.undo_compare(format('t.%I', attname), amopopr, format('(p.r).%I', attname), k.collation_id), ' AND ')
    INTO key, same_key
    FROM pg_index
    CROSS JOIN unnest(indkey::smallint[], indclass::oid[], indcollation::oid[])
        WITH ORDINALITY AS k(number, class, collation_id, nth)
    JOIN pg_attribute ON attrelid = indrelid AND attnum = k.number
    JOIN pg_opclass c ON c.oid = k.class
    JOIN pg_amop ON amopfamily = opcfamily AND amoplefttype = opcintype AND amoprighttype = opcintype
        AND amopstrategy = 3
    WHERE indrelid = relation AND indisprimary AND NOT indisexclusion;

    PERFORM pg_temp.undo_choose_joins(key IS NOT NULL);
    IF key IS NOT NULL THEN
        PERFORM pg_temp.undo_execute(relation, format(
            'INSERT INTO undo_plan
             SELECT %s, CASE WHEN p.present IS NOT NULL THEN
                            (SELECT t.ctid FROM ONLY %s t WHERE %s AND %s = p.present) END, present, restored
             FROM (SELECT *, present::%s AS r FROM (%s) net OFFSET 0) p',
            table_id, relation, same_key, image, (SELECT reltype::regtype FROM pg_class WHERE oid = relation),
            pg_temp.undo_net_effect(table_id, relation, key)));
    ELSE
        -- The nth copy of a row in the plan takes the nth copy in the table, newest first.
        PERFORM pg_temp.undo_execute(relation, format(
            'WITH net AS (%s),
             wanted AS (SELECT *, row_number() OVER (PARTITION BY present) AS nth FROM net WHERE present IS NOT NULL),
             stored AS (SELECT t.ctid AS place, age(t.xmin) AS age, %s AS image FROM ONLY %s t OFFSET 0),
             found AS (SELECT place, image, row_number() OVER (PARTITION BY image ORDER BY age) AS nth
                       FROM stored WHERE image IN (SELECT present FROM net WHERE present IS NOT NULL))
             INSERT INTO undo_plan
             SELECT %4$s, place, present, restored
             FROM wanted LEFT JOIN found ON image = present AND found.nth = wanted.nth
             UNION ALL SELECT %4$s, NULL, NULL, restored FROM net WHERE present IS NULL',
            pg_temp.undo_net_effect(table_id, relation, NULL), image, relation, table_id));
    END IF;

    SELECT present INTO missing FROM undo_plan WHERE id = table_id AND present IS NOT NULL AND place IS NULL LIMIT 1;
    IF FOUND THEN
        PERFORM pg_temp.undo_moved_on(relation, format('Row %s has been changed or deleted.', left(missing, 500)));
    END IF;
END $$;

-- With no key to collide on, only the number of a row's copies shows that it is back already.
CREATE OR REPLACE FUNCTION pg_temp.undo_check_copies(table_id integer, relation regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    detail text;
BEGIN
    PERFORM pg_temp.undo_choose_joins(false);
    detail := pg_temp.undo_query(relation, format(
        'WITH planned AS NOT MATERIALIZED (
             SELECT image, pg_catalog.hashtextextended(image, 0) AS digest
             FROM undo_plan, LATERAL (VALUES (present), (restored)) v(image) WHERE id = %1$s AND image IS NOT NULL),
         wrong AS (
             SELECT digest, sum(stored) AS stored, sum(expected) AS expected
             FROM (SELECT digest, 0 AS stored, 0 AS expected, true AS matters FROM planned
                   UNION ALL SELECT digest, 0, copies, false FROM undo_copies WHERE id = %1$s
                   UNION ALL SELECT pg_catalog.hashtextextended(%2$s, 0), 1, 0, false FROM ONLY %3$s t) every
             GROUP BY digest HAVING bool_or(matters) AND sum(stored)::numeric <> sum(expected) LIMIT 1)
         SELECT pg_catalog.format(%4$L,
             (SELECT left(image, 500) FROM planned WHERE digest = wrong.digest LIMIT 1), stored, expected) FROM wrong',
        table_id, pg_temp.undo_image(relation), relation, 'The number of copies of row %s is %s, and was %s.'));
    IF detail IS NOT NULL THEN
        PERFORM pg_temp.undo_moved_on(relation, detail);
    END IF;
END $$;
