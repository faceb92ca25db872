-- How a mend finds the differences.

CREATE FUNCTION walgate_mesh.drop_mend_tables() RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS
    'DROP TABLE IF EXISTS pg_temp.walgate_peer, pg_temp.walgate_parts, pg_temp.walgate_states, pg_temp.walgate_writes';

-- A table joins a subscription with its first row, so one that has missed all its rows, as in a failover, is not listed.
CREATE FUNCTION walgate_mesh.join_missed_tables(link oid, slot name, publications text[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
DECLARE
    peer jsonb := walgate_mesh.ask(link, format(
        'SELECT jsonb_build_object(''node'', walgate_mesh.node(), ''filters'', walgate_mesh.filters_of(%1$L, %2$L), ''tables'', ARRAY(
             SELECT DISTINCT relid::regclass::text FROM pg_publication, pg_get_publication_tables(pubname::text) JOIN pg_class ON pg_class.oid = relid
             WHERE pubname = ANY (%2$L::text[]) AND relkind = ''r'' AND walgate_mesh.is_shared(relid)))', slot, publications));
    name text;
    part regclass;
    has_joined bool := false;
BEGIN
    FOR name, part IN SELECT it, to_regclass(it) FROM jsonb_array_elements_text(peer->'tables') AS it LOOP
        IF part IS NULL AND peer->>'filters' IS NULL THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('node "%s" has shared table %s, which this node lacks', peer->>'node', name),
                HINT = 'Finish the migration on both nodes first.';
        ELSIF part IS NOT NULL AND NOT walgate_mesh.has_trigger(part, 'local') THEN
            INSERT INTO pg_subscription_rel (srsubid, srrelid, srsubstate)
            SELECT link, part, 'r' WHERE NOT EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = link AND srrelid = part);
            has_joined := has_joined OR FOUND;
        END IF;
    END LOOP;
    -- This commits before the rows are taken, which may yet fail.
    INSERT INTO walgate_mesh.continuity (subscription, doubted_at) SELECT link::bigint, '0/1' WHERE has_joined;
END $$;

-- Fills the temporary tables walgate_peer, which has one row, and walgate_parts.
CREATE FUNCTION walgate_mesh.plan_mend(subscription name, tables regclass[], skip bigint, unfiltered bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET DateStyle = ISO AS $$
DECLARE
    link record;
    parts regclass[];
    part regclass;
    peer jsonb;
    own jsonb;
    other jsonb;
    wanted jsonb;
    applied pg_lsn;
    reached pg_lsn;
    unshared text[];
BEGIN
    SELECT * INTO link FROM walgate_mesh.subscriptions() WHERE subname = subscription;
    IF NOT FOUND THEN
        RAISE undefined_object USING MESSAGE = format('subscription "%s" does not exist', subscription),
            HINT = 'Name this database''s subscription to the node that has the rows.';
    ELSIF skip IS NOT NULL AND tables IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'a mend that skips a transaction covers every table', HINT = 'Leave "tables" out.';
    ELSIF EXISTS (SELECT FROM pg_subscription_rel WHERE srsubid = link.oid AND srsubstate IN ('i', 'd')) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('subscription "%s" is still copying its tables', subscription),
            HINT = 'Wait for that. To fill the tables by a mend instead, subscribe with copy_data = false.';
    ELSIF tables IS NULL THEN
        PERFORM walgate_mesh.join_missed_tables(link.oid, link.subslotname, link.subpublications);
    END IF;
    SELECT array_agg(srrelid::regclass ORDER BY srrelid) INTO parts FROM pg_subscription_rel JOIN pg_class ON pg_class.oid = srrelid
    WHERE srsubid = link.oid AND relnamespace <> 'walgate_mesh'::regnamespace
      AND (tables IS NULL OR srrelid = ANY (tables) OR EXISTS (SELECT FROM pg_partition_ancestors(srrelid) WHERE relid = ANY (tables)));
    FOR part IN SELECT unnest(tables) EXCEPT (SELECT unnest(parts) UNION SELECT pg_partition_ancestors(unnest(parts))) LOOP
        RAISE invalid_parameter_value USING MESSAGE = format('subscription "%s" does not have table %s', subscription, coalesce(part::text, 'null')),
            HINT = 'Publish it, and refresh the subscription with copy_data = false.';
    END LOOP;

    -- A promoted sender can be behind the position that this node has applied, and would send nothing up to there.
    SELECT remote_lsn INTO applied FROM pg_replication_origin_status WHERE external_id = 'pg_' || link.oid;
    LOOP
        peer := walgate_mesh.ask(link.oid, format(
            'SELECT jsonb_build_object(''node'', walgate_mesh.node(), ''timeline'', walgate_mesh.timeline(),
                 ''lsn'', CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END,
                 ''pruned_before'', walgate_mesh.pruned_before(), ''filters'', walgate_mesh.filters_of(%1$L, %3$L),
                 ''confirmed'', (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = %1$L),
                 ''tables'', (SELECT jsonb_object_agg(name, walgate_mesh.describe(to_regclass(name))) FROM unnest(%2$L::text[]) AS name))',
            link.subslotname, parts, link.subpublications));
        IF peer->>'confirmed' IS NULL THEN
            RAISE undefined_object USING MESSAGE = format('node "%s" has no slot "%s"', peer->>'node', link.subslotname),
                HINT = 'Create it first, so that it has the writes which follow the mend.';
        END IF;
        reached := peer->>'lsn';
        EXIT WHEN reached >= greatest(applied, (peer->>'confirmed')::pg_lsn);
        PERFORM walgate_mesh.ask(link.oid, 'SELECT concat(pg_current_xact_id(), pg_switch_wal())');
    END LOOP;

    PERFORM walgate_mesh.drop_mend_tables();
    CREATE TEMP TABLE walgate_peer AS
    SELECT link.oid AS link, link.subslotname AS slot, peer->>'node' AS node, (peer->>'timeline')::bigint AS timeline, reached AS lsn,
           least((peer->>'pruned_before')::timestamptz, walgate_mesh.pruned_before()) AS forgotten, skip IS NOT NULL AS skips;
    CREATE TEMP TABLE walgate_parts (
        part oid, columns text[], is_shared bool, own_fields text, own_key text, peer_row text, peer_key text, same_key text);
    FOREACH part IN ARRAY coalesce(parts, '{}') LOOP
        own := walgate_mesh.describe(part);
        other := nullif(peer->'tables'->part::text, 'null');
        -- A node that only reads a table can have columns of its own.
        wanted := CASE own->>'is_shared' WHEN 'true' THEN own->'columns' ELSE '{}' END || CASE other->>'is_shared' WHEN 'true' THEN other->'columns' ELSE '{}' END;
        IF wanted = '{}' AND tables IS NULL THEN
            unshared := CASE WHEN walgate_mesh.has_trigger(part, 'local') THEN unshared ELSE unshared || part::text END;
            CONTINUE;
        ELSIF wanted = '{}' THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('neither node shares table %s', part), HINT = 'Share it first.';
        ELSIF (own->'columns' @> wanted AND other->'columns' @> wanted AND own->'key' = other->'key' AND own->'key' <> '[]') IS NOT TRUE THEN
            RAISE object_not_in_prerequisite_state USING MESSAGE = format('table %s has other columns or another key on node "%s"', part, peer->>'node'),
                DETAIL = format('Here it is %s, and there %s.', own - 'is_shared', coalesce((other - 'is_shared')::text, 'missing')),
                HINT = 'Finish the migration on both nodes first.';
        END IF;
        INSERT INTO pg_temp.walgate_parts
        SELECT part, names, (own->'is_shared')::bool, sql.*
        FROM (SELECT array_agg(name ORDER BY name COLLATE "C") FROM jsonb_object_keys(wanted) AS name) AS it (names), walgate_mesh.pieces(part, names) AS sql;
    END LOOP;
    IF peer->>'filters' IS NOT NULL AND unfiltered IS NOT TRUE AND EXISTS (SELECT FROM pg_temp.walgate_parts) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('a mend would pass by what node "%s" holds back or leaves out', peer->>'node'),
            DETAIL = format('The link has %s.', peer->>'filters'), HINT = 'To take its rows as they are now all the same, give unfiltered => true.';
    ELSIF unshared IS NOT NULL THEN
        RAISE WARNING 'tables that are not shared are not mended: %', array_to_string(unshared, ', ');
    END IF;
    IF pg_replication_origin_oid('walgate_mend') IS NULL THEN
        PERFORM pg_replication_origin_create('walgate_mend');
    END IF;
END $$;

-- Moves the keys that need it from a table of the peer's states to walgate_writes, each with an action:
--   take    the peer's row or delete is the later one, or neither node knows which is
--   note    the rows are equal, and only the peer knows their version
--   resend  the transaction that is skipped has no version, so this node's row is written again
--   evict   likewise for a deleted key, or the row breaks a constraint, so it is deleted on every node
CREATE FUNCTION walgate_mesh.judge(source regclass) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    it record;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts, (SELECT skips, forgotten FROM pg_temp.walgate_peer) AS peer ORDER BY part LOOP
        INSERT INTO pg_temp.walgate_writes SELECT it.part, judged.* FROM walgate_mesh.as_owner(it.part,
            CASE WHEN source = 'pg_temp.walgate_writes'::regclass
                 THEN format('DELETE FROM %s WHERE part = %L AND action <> ''note'' RETURNING *', source, it.part)
                 ELSE format('SELECT * FROM %s WHERE part = %L', source, it.part) END, format($sql$
            SELECT p.has_row, p.fields, p.node, p.lsn, p.commit_time, chosen.action, t.ctid, own.fields, v.node, v.lsn, v.commit_time
            FROM given AS p LEFT JOIN ONLY %1$s AS t ON %5$s
            CROSS JOIN (VALUES (%2$L::bool, %6$L::timestamptz)) AS peer (skips, forgotten)
            CROSS JOIN LATERAL walgate_mesh.version_of(%1$L, t.xmin, %4$s) AS v
            CROSS JOIN LATERAL (SELECT CASE WHEN t.ctid IS NOT NULL THEN %3$s END) AS own (fields)
            CROSS JOIN LATERAL (SELECT own.fields IS DISTINCT FROM CASE WHEN p.has_row THEN p.fields END,
                                       lower(p.node) COLLATE "C" > lower(v.node) AND v.node <> '',
                                       lower(p.node) COLLATE "C" < lower(v.node) AND p.node <> '') AS it (differs, is_after, is_before)
            CROSS JOIN LATERAL (SELECT CASE
                WHEN it.differs AND peer.skips AND p.commit_time = '-infinity' AND t.ctid IS NOT NULL THEN 'resend'
                WHEN it.differs AND peer.skips AND p.commit_time = '-infinity' AND v.commit_time > '-infinity' THEN 'evict'
                WHEN it.differs AND (p.commit_time > v.commit_time OR p.commit_time = v.commit_time AND NOT it.is_before
                                  OR p.commit_time = '-infinity' AND v.commit_time < peer.forgotten) THEN 'take'
                WHEN it.differs OR p.commit_time < peer.forgotten OR (p.commit_time, it.is_after) <= (v.commit_time, false) THEN NULL
                WHEN t.ctid IS NULL OR v.commit_time = '-infinity' THEN 'note'
                ELSE 'take' END) AS chosen (action)
            WHERE chosen.action IS NOT NULL $sql$,
            it.part::regclass, it.skips AND it.is_shared, it.own_fields, it.peer_key, it.same_key, it.forgotten)
        ) AS judged (has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz,
                     action text, own_at tid, own_fields text[], own_node text, own_lsn pg_lsn, own_time timestamptz);
    END LOOP;
    ANALYZE pg_temp.walgate_writes;
END $$;

-- Finds the differences, with no lock on any row.
CREATE FUNCTION walgate_mesh.compare() RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    peer record;
    it record;
    parts json := (SELECT json_agg(json_build_object('part', part, 'name', part::regclass, 'columns', columns)) FROM pg_temp.walgate_parts);
    before pg_lsn;
    received pg_lsn;
    patience int := 0;
    unfilled oid[];
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    CREATE TEMP TABLE walgate_states (part oid, has_row bool, fields text[], node text, lsn pg_lsn, commit_time timestamptz);
    CREATE TEMP TABLE walgate_writes (
        LIKE pg_temp.walgate_states, action text, own_at tid, own_fields text[], own_node text, own_lsn pg_lsn, own_time timestamptz);
    CREATE INDEX ON pg_temp.walgate_writes (part);
    PERFORM walgate_mesh.ask(peer.link, format(
        'SELECT part, state.* FROM json_to_recordset(%L) AS (part oid, name text, columns text[]), walgate_mesh.states_of(name::regclass, columns) AS state',
        parts), 'pg_temp.walgate_states');
    CREATE INDEX ON pg_temp.walgate_states (part);
    ANALYZE pg_temp.walgate_states (part);
    unfilled := ARRAY(SELECT part FROM pg_temp.walgate_parts AS own WHERE NOT EXISTS (SELECT FROM pg_temp.walgate_states WHERE part = own.part));

    -- What a working link is about to bring is best left to it, as it then travels on with its version.
    WHILE patience < 20 LOOP
        SELECT received_lsn INTO received FROM pg_stat_subscription WHERE subid = peer.link AND relid IS NULL AND received_lsn IS NOT NULL;
        EXIT WHEN received IS NULL OR received >= peer.lsn;
        patience := CASE WHEN received > before THEN 0 ELSE patience + 1 END;
        before := greatest(before, received);
        PERFORM pg_sleep(0.05), pg_stat_clear_snapshot();
    END LOOP;

    FOR it IN SELECT * FROM pg_temp.walgate_parts ORDER BY part LOOP
        INSERT INTO pg_temp.walgate_states SELECT it.part, false, own.fields, '', '0/0', '-infinity'
        FROM walgate_mesh.as_owner(it.part, format('SELECT fields FROM pg_temp.walgate_states WHERE part = %L', it.part), format(
            'SELECT %s FROM ONLY %s AS t WHERE NOT EXISTS (SELECT FROM given AS p WHERE %s)', it.own_fields, it.part::regclass, it.same_key)
        ) AS own (fields text[]);
    END LOOP;
    PERFORM walgate_mesh.judge('pg_temp.walgate_states');
    DROP TABLE pg_temp.walgate_states;
    FOR it IN SELECT part::regclass FROM pg_temp.walgate_writes WHERE action = 'take' AND part = ANY (unfilled) LIMIT 1 LOOP
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('node "%s" knows of no row of %s, so a mend would delete those here', peer.node, it.part),
            HINT = 'To fill that node, mend it from this one. If the table should be empty, delete its rows.';
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION walgate_mesh.drop_mend_tables, walgate_mesh.join_missed_tables, walgate_mesh.plan_mend, walgate_mesh.judge,
    walgate_mesh.compare FROM PUBLIC;
