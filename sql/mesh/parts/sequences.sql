-- Splitting a sequence between the nodes.

CREATE OR REPLACE FUNCTION walgate_mesh.split_sequence(sequence regclass, n int, "of" int) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    settings pg_sequence;
    direction int;
    drawn numeric;
    used record;
BEGIN
    IF n BETWEEN 1 AND "of" IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = format('there is no node number %s of %s', n, "of"),
            HINT = 'Give this node''s number from 1 up, and the most nodes that there will ever be.';
    END IF;
    SELECT * INTO settings FROM pg_sequence WHERE seqrelid = sequence;
    IF NOT FOUND THEN
        RAISE wrong_object_type USING MESSAGE = format('%s is not a sequence', coalesce(sequence::text, 'null')),
            HINT = 'For a serial or identity column, give pg_get_serial_sequence(''table'', ''column'').';
    END IF;
    direction := sign(settings.seqincrement);
    -- This also makes nextval wait, and drops the values that sessions have cached.
    EXECUTE format('ALTER SEQUENCE %s INCREMENT BY %s NO CYCLE', sequence, direction * "of");
    EXECUTE format('SELECT last_value::numeric * $1 - (NOT is_called)::int FROM %s', sequence) INTO drawn USING direction;
    -- Rows that were copied or replicated here have values that this sequence never gave.
    FOR used IN
        SELECT attrelid::regclass AS relation, attname FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
        JOIN pg_class ON pg_class.oid = attrelid AND relkind IN ('r', 'p') AND relpersistence <> 't'
        -- A domain has its base type's output function.
        WHERE typoutput = ANY ('{int2out, int4out, int8out, numeric_out}'::regproc[]) AND (attrelid, attnum) IN (
            SELECT refobjid, refobjsubid FROM pg_depend
            WHERE classid = 'pg_class'::regclass AND objid = sequence AND refclassid = 'pg_class'::regclass
            UNION SELECT adrelid, adnum FROM pg_depend JOIN pg_attrdef ON pg_attrdef.oid = objid
            WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND refobjid = sequence)
    LOOP
        EXECUTE format('SELECT greatest($1, floor(%s(%I)::numeric * $2)) FROM %s',
                       CASE direction WHEN 1 THEN 'max' ELSE 'min' END, used.attname, used.relation) INTO drawn USING drawn, direction;
    END LOOP;
    drawn := direction * (drawn + 1 + mod(mod(n - drawn - 1, "of") + "of", "of"));
    IF drawn NOT BETWEEN settings.seqmin AND settings.seqmax THEN
        RAISE sequence_generator_limit_exceeded USING MESSAGE = format('sequence %s has no value left for this node', sequence),
            HINT = 'Give the column and the sequence a wider type.';
    END IF;
    -- With the start moved too, RESTART IDENTITY stays within this node's share.
    EXECUTE format('ALTER SEQUENCE %s START WITH %s RESTART', sequence, drawn);
END $$;
COMMENT ON FUNCTION walgate_mesh.split_sequence IS 'make this node draw values that no other node draws';
