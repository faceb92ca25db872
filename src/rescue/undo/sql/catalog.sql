-- Pieces of SQL, written from the catalog as it is when the script runs.

-- Joins either probe an index for each row, or read a table once. The planner is not left to choose:
-- by the statistics of a table that was just emptied or filled, it may scan the table for each row.
CREATE OR REPLACE FUNCTION pg_temp.undo_choose_joins(by_index boolean) RETURNS text LANGUAGE sql AS $$
    SELECT set_config('enable_nestloop', by_index::text, true)
        || set_config('enable_seqscan', (NOT by_index)::text, true)
        || set_config('enable_hashjoin', (NOT by_index)::text, true)
        || set_config('enable_mergejoin', (NOT by_index)::text, true)
$$;

-- A list of columns, each put through `pattern`.
CREATE OR REPLACE FUNCTION pg_temp.undo_columns(relation regclass, numbers smallint[], pattern text)
RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(string_agg(format(pattern, attname), ', ' ORDER BY nth), '')
    FROM unnest(numbers) WITH ORDINALITY AS listed(number, nth)
    JOIN pg_attribute ON attrelid = relation AND attnum = number
$$;

-- The text of row `t`. Rows are compared as text, which every type has and which tells 1.0 from
-- 1.00. A virtual column is null in the WAL.
CREATE OR REPLACE FUNCTION pg_temp.undo_image(relation regclass) RETURNS text LANGUAGE sql AS $$
    SELECT format('(ROW(%s)::text COLLATE "C")', string_agg(
        CASE attgenerated WHEN 'v' THEN 'NULL::text' ELSE format('t.%I', attname) END, ', ' ORDER BY attnum))
    FROM pg_attribute WHERE attrelid = relation AND attnum > 0 AND NOT attisdropped
$$;

-- A subquery over one table's plan, with its rows read into `before` and `after` the undo.
-- OFFSET has each row parsed once, and not once for each of its columns.
CREATE OR REPLACE FUNCTION pg_temp.undo_planned(table_id integer, relation regclass, condition text)
RETURNS text LANGUAGE sql AS $$
    SELECT format(
        '(SELECT place, present::%1$s AS before, restored::%1$s AS after
          FROM undo_plan WHERE id = %2$s AND %3$s OFFSET 0)', reltype::regtype, table_id, condition)
    FROM pg_class WHERE oid = relation
$$;

-- A comparison by one exact operator, whatever schema it is in.
CREATE OR REPLACE FUNCTION pg_temp.undo_compare(a text, operator_id oid, b text, collation_id oid)
RETURNS text LANGUAGE sql AS $$
    SELECT format('(%s)::%s.%I OPERATOR(%s.%s) (%s)::%s.%I%s',
        a, l.typnamespace::regnamespace, l.typname, o.oprnamespace::regnamespace, o.oprname,
        b, r.typnamespace::regnamespace, r.typname, ' COLLATE ' || nullif(collation_id, 0)::regcollation)
    FROM pg_operator o JOIN pg_type l ON l.oid = o.oprleft JOIN pg_type r ON r.oid = o.oprright
    WHERE o.oid = operator_id
$$;

-- The rows that a constraint on this relation covers: its partitions', but not its heirs'.
CREATE OR REPLACE FUNCTION pg_temp.undo_covered(relation regclass) RETURNS text LANGUAGE sql AS $$
    SELECT CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || relation FROM pg_class WHERE oid = relation
$$;
