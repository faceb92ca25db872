-- Where a row comes from.

CREATE FUNCTION walgate_mesh.node() RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT nullif(btrim(coalesce(current_setting('walgate.node', true), current_setting('cluster_name')), E' \t\r\n'), '')
$$;
COMMENT ON FUNCTION walgate_mesh.node IS 'this server''s name in a path';

CREATE FUNCTION walgate_mesh.origin_of(xmin xid, OUT node text, OUT path text[], OUT commit_time timestamptz)
    LANGUAGE plpgsql STABLE STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    origin oid;
    stored record;
BEGIN
    SELECT it.timestamp, it.roident INTO commit_time, origin FROM pg_xact_commit_timestamp_origin($1) AS it;
    IF origin = 0 THEN
        SELECT walgate_mesh.node(), '{}' INTO node, path;
        RETURN;
    END IF;
    SELECT * INTO stored FROM walgate_mesh.paths AS it WHERE it.xid = $1::text::bigint AND origin <> 0
    ORDER BY it.commit_time DESC LIMIT 1;
    IF FOUND THEN
        node := stored.node;
        commit_time := nullif(coalesce(stored.commit_time, commit_time), '-infinity');
        path := CASE WHEN stored.path IS NOT NULL THEN ARRAY(SELECT hop->>'node' FROM json_array_elements(stored.path) AS hop)
                     WHEN node = walgate_mesh.node() THEN '{}' ELSE ARRAY[node] END;
    ELSIF commit_time >= ALL (SELECT pruned_before FROM walgate_mesh.horizon) THEN
        -- An origin that is no subscription's belongs to a writer on this server.
        SELECT coalesce(subname, walgate_mesh.node()), array_remove(ARRAY[subname::text], NULL) INTO node, path
        FROM pg_replication_origin LEFT JOIN pg_subscription ON roname = 'pg_' || pg_subscription.oid WHERE roident = origin;
    END IF;
END $$;
COMMENT ON FUNCTION walgate_mesh.origin_of IS 'the node that first wrote a row version, and the nodes that it has passed';
