-- For each NOT NULL, type and partition bound that has come back: its table, a query for a row that breaks it,
-- and the error. The planner knows that `IS NULL` is false under NOT NULL, and does not know that of num_nulls.
WITH columns AS (
    SELECT attrelid, attnum, attname, attnotnull, atttypid, atttypmod, key = ANY ($NOT_NULL::text[]) AS was_nullable,
           key = ANY ($RETYPED::text[]) AND attgenerated <> 'v' AS was_retyped, key = ANY ($REVIVED::text[]) AS was_dropped
    FROM (SELECT DISTINCT unnest($NOT_NULL::text[] || $RETYPED::text[] || $REVIVED::text[])) AS keys(key)
    JOIN pg_attribute ON attrelid = split_part(key, '.', 1)::oid AND attnum = split_part(key, '.', 2)::int2
), doubtful AS (
    SELECT unnest($MOVED::oid[]) AS oid
    UNION
    -- A default partition must not have the rows of another.
    SELECT partdefid FROM pg_inherits JOIN pg_partitioned_table ON partrelid = inhparent
    WHERE inhrelid = ANY ($PARTITIONS::oid[]) AND partdefid <> 0
), leaves AS (
    SELECT DISTINCT relid, pg_get_partition_constraintdef(relid) AS bound
    FROM doubtful, pg_partition_tree(doubtful.oid) JOIN pg_class ON pg_class.oid = relid
    WHERE relkind = 'r' AND relispartition
)
SELECT attrelid, format('SELECT FROM ONLY %s WHERE num_nulls(%I) > 0 LIMIT 1', attrelid::regclass, attname),
       '23502', format('column %I of table %s has a null', attname, attrelid::regclass)
FROM columns WHERE was_nullable AND attnotnull AND NOT EXISTS (
    SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum] AND NOT convalidated)
UNION ALL
SELECT attrelid, format('SELECT FROM ONLY %s WHERE (%2$I::text || '''')::%3$s::text <> %2$I::text COLLATE "C" LIMIT 1',
                        attrelid::regclass, attname, format_type(atttypid, atttypmod)),
       '23514', format('column %I of table %s has a value that does not fit type %s',
                       attname, attrelid::regclass, format_type(atttypid, atttypmod))
FROM columns WHERE was_retyped
UNION ALL
-- The cast raises the domain's own error.
SELECT attrelid, format('SELECT FROM ONLY %s WHERE CASE WHEN num_nulls(%2$I) > 0 THEN num_nulls(%2$I::text::%3$s) = 0 END',
                        attrelid::regclass, attname, atttypid::regtype),
       '23502', format('column %I of table %s has a null', attname, attrelid::regclass)
FROM columns JOIN pg_type ON pg_type.oid = atttypid WHERE was_dropped AND typtype = 'd'
UNION ALL
SELECT relid::oid, format('SELECT FROM ONLY %s WHERE NOT (%s) LIMIT 1', relid, bound),
       '23514', format('partition %s has a row that is outside its bounds', relid)
FROM leaves WHERE bound IS NOT NULL
