-- Reading or writing a table can call its owner's functions, in checks, domains, indexes and
-- generated columns, and these may count on the caller's search_path.

-- The text of a regclass and its like depends on the path, so a table that holds one gets no more
-- than the path that its rows were written under.
CREATE OR REPLACE FUNCTION pg_temp.undo_search_path(relation regclass) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        WITH RECURSIVE used(id) AS (
            SELECT reltype FROM pg_class WHERE oid = relation
            UNION
            SELECT part FROM used JOIN pg_type t ON t.oid = id, LATERAL (
                VALUES (typelem), (typbasetype)
                UNION ALL SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid AND attnum > 0
                UNION ALL SELECT rngsubtype FROM pg_range WHERE t.oid IN (rngtypid, rngmultitypid)) parts(part))
        SELECT concat_ws(', ', 'pg_catalog, pg_temp', string_agg(quote_ident(name), ', ' ORDER BY nth))
        FROM undo_caller, unnest(schemas) WITH ORDINALITY AS listed(name, nth)
        WHERE NOT EXISTS (SELECT FROM used JOIN pg_type t ON t.oid = id
                          WHERE typnamespace = 'pg_catalog'::regnamespace AND typname LIKE 'reg%'));
END $$;

-- Runs a statement with the caller's schemas after pg_catalog. An overload there would win over an
-- inexact match, so the statement must qualify each function and operator unless pg_catalog has it
-- for exactly those argument types. The SET clause puts the path back on return.
CREATE OR REPLACE FUNCTION pg_temp.undo_execute(relation regclass, statement text, is_query boolean = false)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('search_path', pg_temp.undo_search_path(relation), true);
    IF is_query THEN
        EXECUTE statement INTO result;
    ELSE
        EXECUTE statement;
    END IF;
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_query(relation regclass, query text) RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.undo_execute(relation, query, true)
$$;
