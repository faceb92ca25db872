-- Reading or writing a table can call its owner's functions, in checks, domains, indexes and
-- generated columns, and these may count on the caller's search_path.

-- Runs a statement with the caller's schemas after pg_catalog. An overload there would win over an
-- inexact match, so the statement must qualify each function and operator unless pg_catalog has it
-- for exactly those argument types. The SET clause puts the path back on return.
CREATE OR REPLACE FUNCTION pg_temp.undo_execute(statement text, is_query boolean = false, with_callers_path boolean = true)
RETURNS text LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    result text;
BEGIN
    PERFORM set_config('search_path', concat_ws(', ', 'pg_catalog, pg_temp', string_agg(quote_ident(name), ', ' ORDER BY nth)), true)
    FROM undo_caller, unnest(schemas) WITH ORDINALITY AS listed(name, nth) WHERE with_callers_path;
    IF is_query THEN
        EXECUTE statement INTO result;
    ELSE
        EXECUTE statement;
    END IF;
    RETURN result;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_query(query text) RETURNS text LANGUAGE sql AS $$
    SELECT pg_temp.undo_execute(query, true)
$$;
