-- A JSON object for each foreign key from or to one of the tables in $TABLES. A partition's copy of a key
-- has a parent constraint, which covers it. Every name comes out qualified, and each comparison names its
-- exact operator and types, so that no other role's overload can be chosen.
SELECT json_build_object(
    'oid', fk.oid::int8,
    'name', quote_ident(conname),
    'child', json_build_object('oid', conrelid::int8, 'name', conrelid::regclass, 'numbers', conkey,
        'only', CASE child.relkind WHEN 'p' THEN '' ELSE 'ONLY ' END, 'columns', key.child_columns),
    'parent', json_build_object('oid', confrelid::int8, 'name', confrelid::regclass, 'numbers', confkey,
        'only', CASE parent.relkind WHEN 'p' THEN '' ELSE 'ONLY ' END, 'columns', key.parent_columns),
    'matches', key.matches,
    'covers', coalesce(key.covers, ''),
    'is_validated', convalidated,
    'matches_full', confmatchtype = 'f',
    'has_child_index', EXISTS (
        SELECT FROM pg_index WHERE indrelid = conrelid AND indisvalid AND indpred IS NULL
            AND (indkey::int2[])[0:least(cardinality(conkey), indnkeyatts) - 1] @> conkey),
    'loses_deletes', child.relpersistence = 'u' AND confdeltype IN ('c', 'n', 'd'),
    'loses_updates', child.relpersistence = 'u' AND confupdtype IN ('c', 'n', 'd'))
FROM pg_constraint fk
JOIN pg_class child ON child.oid = conrelid
JOIN pg_class parent ON parent.oid = confrelid,
LATERAL (
    SELECT array_agg(quote_ident(c.attname) ORDER BY nth) AS child_columns,
           array_agg(quote_ident(p.attname) ORDER BY nth) AS parent_columns,
           string_agg(format('parent.%I::%s.%I OPERATOR(%s.%s) child.%I::%s.%I%s',
               p.attname, l.typnamespace::regnamespace, l.typname, oprnamespace::regnamespace, oprname,
               c.attname, r.typnamespace::regnamespace, r.typname,
               ' COLLATE ' || (SELECT format('%s.%I', collnamespace::regnamespace, collname)
                               FROM pg_collation WHERE oid = p.attcollation)), ' AND ') AS matches,
           -- The last column of a PERIOD key must be covered by all of its parents together.
           max(format('HAVING child.%I OPERATOR(pg_catalog.<@) pg_catalog.range_agg(parent.%I)', c.attname, p.attname))
               FILTER (WHERE nth = cardinality(conkey) AND to_jsonb(fk) @> '{"conperiod": true}') AS covers
    FROM unnest(confkey, conpfeqop, conkey) WITH ORDINALITY AS k(parent_number, operator_id, child_number, nth)
    JOIN pg_attribute p ON p.attrelid = confrelid AND p.attnum = parent_number
    JOIN pg_attribute c ON c.attrelid = conrelid AND c.attnum = child_number
    JOIN pg_operator o ON o.oid = operator_id
    JOIN pg_type l ON l.oid = oprleft
    JOIN pg_type r ON r.oid = oprright) key
WHERE contype = 'f' AND conparentid = 0 AND (conrelid = ANY ($TABLES) OR confrelid = ANY ($TABLES))
    AND NOT to_jsonb(fk) @> '{"conenforced": false}'
ORDER BY fk.oid
