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

-- A subquery over the lines of one table's plan. Passing a row through an array has it fetched from
-- TOAST once, and not once for each of its columns.
CREATE OR REPLACE FUNCTION pg_temp.undo_planned(table_id integer, condition text) RETURNS text LANGUAGE sql AS $$
    SELECT format(
        '(SELECT place, mask, label, (ARRAY[before])[1] AS before, (ARRAY[after])[1] AS after
          FROM pg_temp.undo_plan_%s WHERE %s OFFSET 0)', table_id, condition)
$$;

-- A table, and those that it is a partition of.
CREATE OR REPLACE FUNCTION pg_temp.undo_lineage(relation regclass) RETURNS oid[] LANGUAGE sql AS $$
    SELECT ARRAY(SELECT relid::oid FROM pg_partition_ancestors(relation) UNION SELECT relation::oid)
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
