-- How a mend talks to its peer.

-- Sends one statement over a connection of dblink, whose schema is "home". Returns its value, or puts its rows into
-- a table and returns their size, which is null for none. dblink cannot be cancelled while it waits, so this polls.
CREATE FUNCTION walgate_mesh.exchange(home regnamespace, connection text, statement text, "into" regclass DEFAULT NULL) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    sent timestamptz := clock_timestamp();
    waited float8;
    flag int;
    answer text;
BEGIN
    EXECUTE format('SELECT %s.dblink_send_query($1, $2)', home) INTO flag USING connection, statement;
    IF flag <> 1 THEN
        RAISE connection_failure USING MESSAGE = 'the connection to the peer is lost', HINT = 'Run the mend again.';
    END IF;
    -- The statement's result is followed by an empty one.
    FOR nth IN 1..2 LOOP
        LOOP
            EXECUTE format('SELECT %s.dblink_is_busy($1)', home) INTO flag USING connection;
            EXIT WHEN flag = 0;
            waited := extract(epoch FROM clock_timestamp() - sent);
            -- Reading a large table may take any time.
            IF waited > 120 AND "into" IS NULL THEN
                RAISE connection_failure USING MESSAGE = 'the peer has not answered for two minutes', HINT = 'See to that server, and run the mend again.';
            END IF;
            PERFORM pg_sleep(least(0.001 + waited / 20, 0.05));
        END LOOP;
        IF nth = 1 AND "into" IS NOT NULL THEN
            EXECUTE format('WITH got AS (SELECT * FROM %s.dblink_get_result($1) AS (%s)), stored AS (INSERT INTO %s TABLE got)
                            SELECT sum(pg_column_size(got.*)) FROM got', home,
                           (SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum)
                            FROM pg_attribute WHERE attrelid = "into" AND attnum > 0), "into") INTO answer USING connection;
        ELSE
            EXECUTE format('SELECT coalesce($2, min(value)) FROM %s.dblink_get_result($1) AS (value text)', home) INTO answer USING connection, answer;
        END IF;
    END LOOP;
    RETURN answer;
END $$;

-- The subscription's connection string, with limits by which a peer that is gone is noticed within a minute or so.
CREATE FUNCTION walgate_mesh.peer_address(link oid) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN subconninfo !~ '^postgres(ql)?://' THEN limits || ' ' || subconninfo
                ELSE rtrim(subconninfo, '?&') || CASE WHEN rtrim(subconninfo, '?') ~ '[?]' THEN '&' ELSE '?' END || replace(limits, ' ', '&') END
    FROM pg_subscription, concat('connect_timeout=10 keepalives_idle=30 keepalives_interval=10 keepalives_count=3 tcp_user_timeout=60000') AS limits
    WHERE oid = link
$$;

-- Runs a query on a subscription's sender. It returns one text value, or puts its rows into a table.
CREATE FUNCTION walgate_mesh.ask(link oid, query text, "into" regclass DEFAULT NULL) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'dblink');
    is_borrowed bool := home IS NULL;
    connection text := 'walgate_' || gen_random_uuid();
    batch numeric := 16;
    answer text;
BEGIN
    -- No other session sees it, as it is gone before the commit.
    IF is_borrowed THEN
        home := 'walgate_mesh';
        CREATE EXTENSION dblink SCHEMA walgate_mesh;
    END IF;
    EXECUTE format('SELECT %s.dblink_connect($1, $2)', home) USING connection, walgate_mesh.peer_address(link);
    BEGIN
        -- With the last setting, the peer stops working once this end has hung up.
        PERFORM walgate_mesh.exchange(home, connection, format(
            'SELECT pg_catalog.count(pg_catalog.set_config(name, value, false)) FROM (VALUES
                 (''search_path'', ''pg_catalog''), (''DateStyle'', ''ISO''), (''statement_timeout'', ''0''), (''lock_timeout'', %L),
                 (''idle_in_transaction_session_timeout'', ''0''), (''client_connection_check_interval'', ''1s'')) AS it (name, value)',
            coalesce(nullif(current_setting('lock_timeout'), '0'), '1min')));
        IF "into" IS NULL THEN
            answer := walgate_mesh.exchange(home, connection, query);
        ELSE
            PERFORM walgate_mesh.exchange(home, connection, 'BEGIN');
            PERFORM walgate_mesh.exchange(home, connection, 'DECLARE answer NO SCROLL CURSOR FOR ' || query);
            -- Each batch is in memory whole, so it grows only to some 16 MB.
            LOOP
                answer := walgate_mesh.exchange(home, connection, format('FETCH %s FROM answer', batch), "into");
                EXIT WHEN answer IS NULL;
                batch := ceil(batch * least(4, 16e6 / answer::numeric));
            END LOOP;
        END IF;
    EXCEPTION WHEN query_canceled OR OTHERS THEN
        EXECUTE format('SELECT %s.dblink_disconnect($1)', home) USING connection;
        RAISE;
    END;
    EXECUTE format('SELECT %s.dblink_disconnect($1)', home) USING connection;
    IF is_borrowed THEN
        DROP EXTENSION dblink;
    END IF;
    RETURN answer;
END $$;

-- The sender refuses while the subscription's latest attempt, which has been sent the transaction, is still connected.
CREATE FUNCTION walgate_mesh.skip_on_peer(skip bigint) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    peer record;
    attempts int := 0;
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    WHILE skip IS NOT NULL LOOP
        BEGIN
            PERFORM walgate_mesh.ask(peer.link, format('SELECT walgate.skip(%L, %s)', peer.slot, skip));
            RETURN;
        EXCEPTION WHEN object_not_in_prerequisite_state THEN
            attempts := attempts + 1;
            IF attempts = 100 THEN
                RAISE;
            END IF;
            PERFORM pg_sleep(0.05);
        END;
    END LOOP;
END $$;

REVOKE ALL ON FUNCTION walgate_mesh.exchange, walgate_mesh.peer_address, walgate_mesh.ask, walgate_mesh.skip_on_peer FROM PUBLIC;
