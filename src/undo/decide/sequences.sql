-- A JSON object for each integer column of the tables in $TABLES that takes its values from a sequence, as an
-- identity or by a default of just nextval. A sequence that the caller may not read is left out.
SELECT json_build_object('table', attrelid::int8, 'column', attname, 'number', attnum, 'sequence', json_build_object(
    'oid', seqrelid::int8, 'name', seqrelid::regclass, 'is_own', pg_has_role(relowner, 'USAGE'),
    'increment', seqincrement, 'bounds', ARRAY[seqmin, seqmax]))
FROM (
    SELECT refobjid, refobjsubid, objid FROM pg_depend
    WHERE refclassid = 'pg_class'::regclass AND refobjid = ANY ($TABLES)
        AND classid = 'pg_class'::regclass AND deptype = 'i'
    UNION ALL
    SELECT adrelid, adnum, refobjid FROM pg_attrdef
    JOIN pg_depend ON classid = 'pg_attrdef'::regclass AND objid = pg_attrdef.oid AND refclassid = 'pg_class'::regclass
    WHERE adrelid = ANY ($TABLES) AND refobjid <> adrelid
        AND pg_get_expr(adbin, adrelid) ~ '^[(]?nextval[(]''.*''::regclass[)]([)]::[a-z]+)?$'
) feed (table_id, number, sequence_id)
JOIN pg_sequence ON seqrelid = sequence_id
JOIN pg_class ON pg_class.oid = seqrelid
JOIN pg_attribute ON attrelid = table_id AND attnum = number
JOIN pg_type ON pg_type.oid = atttypid
WHERE ARRAY[atttypid, typbasetype] && '{int2, int4, int8}'::regtype[]::oid[]
    AND has_table_privilege(seqrelid, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
ORDER BY seqrelid
