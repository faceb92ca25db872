-- How a mend talks to its peer.

-- Runs a query on a subscription's sender. It returns rows of one text value, or puts them into a table.
CREATE FUNCTION walgate_mesh.ask(link oid, query text, "into" regclass DEFAULT NULL) RETURNS text
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    home regnamespace := (SELECT extnamespace FROM pg_extension WHERE extname = 'dblink');
    is_borrowed bool := home IS NULL;
    connection text := (SELECT subconninfo FROM pg_subscription WHERE oid = link);
    answer text;
BEGIN
    -- No other session sees it, as it is gone before the commit.
    IF is_borrowed THEN
        home := 'walgate_mesh';
        CREATE EXTENSION dblink SCHEMA walgate_mesh;
    END IF;
    query := 'SET search_path = pg_catalog; SET DateStyle = ISO; SET statement_timeout = 0; ' || query;
    IF "into" IS NULL THEN
        EXECUTE format('SELECT answer FROM %s.dblink($1, $2) AS (answer text)', home) INTO answer USING connection, query;
    ELSE
        EXECUTE format('INSERT INTO %s SELECT * FROM %s.dblink($1, $2) AS (%s)', "into", home,
                       (SELECT string_agg(format('%I %s', attname, atttypid::regtype), ', ' ORDER BY attnum)
                        FROM pg_attribute WHERE attrelid = "into" AND attnum > 0)) USING connection, query;
    END IF;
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

REVOKE ALL ON FUNCTION walgate_mesh.ask, walgate_mesh.skip_on_peer FROM PUBLIC;
