-- What a mend reads of a node. These also run on the peer, for the role that the subscription connects as.
-- A row travels as an array of text, with its columns in the order of their names.

-- Even a query of a table can run its owner's code, in a cast, a domain's check or an index's expression. So a superuser
-- runs each such statement as that owner. It finds the rows of the query "input" in the relation "given".
CREATE FUNCTION walgate_mesh.as_owner("table" regclass, input text, statement text, reads_only bool DEFAULT false) RETURNS SETOF record
    LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_as_owner';

CREATE FUNCTION walgate_mesh.describe(part oid) RETURNS jsonb LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT jsonb_build_object(
        'is_shared', walgate_mesh.is_shared(part),
        'columns', jsonb_object_agg(attname, format_type(atttypid, atttypmod)),
        'key', ARRAY(SELECT name FROM walgate_mesh.key_columns(part) ORDER BY nth))
    FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid AND relkind = 'r'
    WHERE attrelid = part AND attnum > 0 AND NOT attisdropped HAVING count(*) > 0
$$;

-- Pieces of SQL in which t is the table's row, and p has the array.
CREATE FUNCTION walgate_mesh.pieces(part oid, columns text[],
        OUT own_fields text, OUT own_key text, OUT peer_row text, OUT peer_key text, OUT same_key text)
    LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    -- A cast to text could be a function of the table's owner.
    SELECT format('ARRAY[%s]', string_agg(format('CASE WHEN num_nulls(t.%1$I) = 0 THEN concat(t.%1$I) END COLLATE "C"', name), ', ' ORDER BY place)),
           string_agg(format('t.%I', name), ', ' ORDER BY key.nth) FILTER (WHERE key.nth > 0),
           string_agg(format('%s AS %I', value, name), ', ' ORDER BY place),
           string_agg(value, ', ' ORDER BY key.nth) FILTER (WHERE key.nth > 0),
           string_agg(format('t.%I %s %s', name, key.operator, value), ' AND ') FILTER (WHERE key.nth > 0)
    FROM unnest(columns) WITH ORDINALITY AS it (name, place)
    LEFT JOIN walgate_mesh.key_columns(part) AS key USING (name)
    JOIN pg_attribute ON attrelid = part AND attname = name
    CROSS JOIN format('p.fields[%s]::%s', place, format_type(atttypid, atttypmod)) AS value
$$;

CREATE FUNCTION walgate_mesh.may_replicate() RETURNS bool LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication))
$$;

-- It goes by the current user, since an owner's code runs in a session of the subscription's role.
CREATE VIEW walgate_mesh.tombstone_keys WITH (security_barrier) AS
    SELECT relation, key FROM walgate_mesh.tombstones WHERE walgate_mesh.may_replicate();
GRANT SELECT ON walgate_mesh.tombstone_keys TO PUBLIC;

CREATE FUNCTION walgate_mesh.deleted_keys(part oid, columns text[]) RETURNS TABLE (fields text[])
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    places int[];
    are_enums bool[];
    rest bytea;
    size int;
    value text;
BEGIN
    IF NOT walgate_mesh.may_replicate() THEN
        RAISE insufficient_privilege USING MESSAGE = 'only a role with the REPLICATION attribute can read deleted keys';
    END IF;
    SELECT array_agg(array_position(columns, name) ORDER BY nth), array_agg(typoutput = 'enum_out'::regproc ORDER BY nth) INTO places, are_enums
    FROM walgate_mesh.key_columns(part) JOIN pg_type ON pg_type.oid = type;
    <<keys>>
    FOR rest IN SELECT DISTINCT key FROM walgate_mesh.tombstone_keys WHERE relation = part::bigint LOOP
        fields := array_fill(NULL::text, ARRAY[cardinality(columns)]);
        -- Each part is its length and its text. That of an enum is its oid.
        FOR nth IN 1..cardinality(places) LOOP
            CONTINUE keys WHEN rest = '';
            size := ('x' || encode(substr(rest, 1, 4), 'hex'))::bit(32)::int;
            value := convert_from(substr(rest, 5, size), getdatabaseencoding());
            fields[places[nth]] := CASE WHEN are_enums[nth] THEN (SELECT enumlabel::text FROM pg_enum WHERE oid::text = value) ELSE value END;
            CONTINUE keys WHEN fields[places[nth]] IS NULL;
            rest := substr(rest, 5 + size);
        END LOOP;
        RETURN NEXT;
    END LOOP;
END $$;

-- Each row and each deleted key, with its version. It is stable, so that all tables are read under one snapshot.
CREATE FUNCTION walgate_mesh.states_of(part regclass, columns text[])
    RETURNS TABLE (has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz)
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    sql record := walgate_mesh.pieces(part, columns);
BEGIN
    RETURN QUERY SELECT * FROM walgate_mesh.as_owner(part, format('SELECT * FROM walgate_mesh.deleted_keys(%L, %L)', part::oid, columns), format(
        'SELECT true, %2$s, v.* FROM ONLY %1$s AS t, walgate_mesh.version_of(%1$L, t.xmin, %3$s) AS v
         UNION ALL
         SELECT false, p.fields COLLATE "C", v.* FROM given AS p, walgate_mesh.version_of(%1$L, NULL, %4$s) AS v
         WHERE v.commit_time > ''-infinity'' AND NOT EXISTS (SELECT FROM ONLY %1$s AS t WHERE %5$s)',
        part, sql.own_fields, sql.own_key, sql.peer_key, sql.same_key), reads_only => true
    ) AS (has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz);
END $$;

-- What holds back, drops or alters rows on a link. A mend reads the tables themselves, and would pass it by.
CREATE FUNCTION walgate_mesh.filters_of(slot name, publications text[]) RETURNS text
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('walgate.options') IS NULL THEN
        RETURN 'options that cannot be seen without the extension walgate';
    END IF;
    RETURN (SELECT string_agg(filter, ', ') FROM (
        SELECT 'option ' || name FROM walgate.options
        WHERE slot_name = slot AND source <> 'client' AND name NOT IN ('relay-to', 'format', 'nodes', 'exclude-nodes', 'heartbeat', 'keep')
        UNION ALL
        SELECT 'publication ' || pubname FROM pg_publication
        WHERE pubname = ANY (publications) AND (NOT (pubinsert AND pubupdate AND pubdelete) OR EXISTS (
            SELECT FROM pg_publication_rel AS it
            WHERE prpubid = pg_publication.oid AND jsonb_strip_nulls(to_jsonb(it.*)) ?| '{prqual, prattrs}' AND walgate_mesh.is_shared(prrelid)))
    ) AS it (filter));
END $$;

CREATE FUNCTION walgate_mesh.pruned_before() RETURNS timestamptz LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT coalesce(max(pruned_before), '-infinity') FROM walgate_mesh.horizon
$$;
