-- How a mend writes the differences, and the procedure itself.

-- Locks out the writers of the tables that have differences, or of all, and judges those keys again.
-- It lets go whenever it has to wait, so that no writer stands long in line or ends in a deadlock.
CREATE FUNCTION walgate_mesh.lock_parts(is_for_all bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET lock_timeout = 0 AS $$
DECLARE
    names text := (SELECT string_agg('ONLY ' || part::regclass, ', ' ORDER BY part) FROM pg_temp.walgate_parts
                   WHERE is_for_all OR part IN (SELECT part FROM pg_temp.walgate_writes WHERE action <> 'note'));
    patience int := 0;
BEGIN
    WHILE names IS NOT NULL LOOP
        patience := patience + 25;
        PERFORM set_config('lock_timeout', patience::text, true);
        BEGIN
            EXECUTE format('LOCK TABLE %s IN EXCLUSIVE MODE', names);
            PERFORM set_config('lock_timeout', '0', true);
            PERFORM walgate_mesh.judge('pg_temp.walgate_writes');
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(patience / 1000.0);
        END;
    END LOOP;
END $$;

-- The input for a statement that runs as the table's owner.
CREATE FUNCTION walgate_mesh.writes_of(part oid, action text) RETURNS text LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT * FROM pg_temp.walgate_writes WHERE part = %L AND action = %L', part, action)
$$;

-- For a statement that returns nothing but a count.
CREATE FUNCTION walgate_mesh.write_as_owner(part oid, action text, statement text) RETURNS void LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT count(*) FROM walgate_mesh.as_owner(part, walgate_mesh.writes_of(part, action), statement) AS (count bigint)
$$;

-- Writes the rows of walgate_writes that have this action, with no cascade and no ordinary trigger.
CREATE FUNCTION walgate_mesh.write_rows(action text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    it record;
    stored text;
    settings text;
    is_in_place bool;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes AS w WHERE w.action = $1) ORDER BY part LOOP
        SELECT string_agg(quote_ident(attname), ', '), string_agg(format('%1$I = new.%1$I', attname), ', ') FILTER (WHERE attidentity <> 'a'),
               bool_and(attidentity <> 'a' OR attname IN (SELECT name FROM walgate_mesh.key_columns(it.part)))
        INTO stored, settings, is_in_place FROM pg_attribute WHERE attrelid = it.part AND attname = ANY (it.columns) AND attgenerated = '';
        -- Updates could clash in another unique index on their way, where deletes and then inserts do not.
        is_in_place := is_in_place AND settings IS NOT NULL AND NOT (it.is_shared AND action = 'take' AND EXISTS (
            SELECT FROM pg_index WHERE indrelid = it.part AND (indisunique OR indisexclusion) AND indimmediate AND NOT indisprimary));
        PERFORM walgate_mesh.write_as_owner(it.part, action, format(
            'DELETE FROM ONLY %s AS t USING given AS p WHERE t.ctid = p.own_at AND NOT (p.has_row AND %L)', it.part::regclass, is_in_place));
        IF is_in_place THEN
            PERFORM walgate_mesh.write_as_owner(it.part, action, format(
                'UPDATE ONLY %s AS t SET %s FROM (SELECT p.own_at AS ctid, %s FROM given AS p WHERE p.has_row) AS new WHERE t.ctid = new.ctid',
                it.part::regclass, settings, it.peer_row));
        END IF;
        PERFORM walgate_mesh.write_as_owner(it.part, action, format(
            'INSERT INTO %1$s (%2$s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM (
                 SELECT %3$s FROM given AS p WHERE p.has_row AND (p.own_at IS NULL OR NOT %4$L)) AS new',
            it.part::regclass, stored, it.peer_row, is_in_place));
    END LOOP;
END $$;

-- Deletes the rows that would clash with the peer's in a unique or exclusion index, takes the peer's, and
-- deletes the rows that then have no parent. Returns each deleted row. The caller rolls it all back.
CREATE FUNCTION walgate_mesh.try_evictions() RETURNS TABLE (part oid, fields text[])
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC SET extra_float_digits = 3 SET bytea_output = hex AS $$
DECLARE
    it record;
    has_deleted bool := true;
BEGIN
    FOR it IN
        SELECT own.*, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate, sql.*
        FROM pg_temp.walgate_parts AS own JOIN pg_index ON indrelid = own.part AND (indisunique OR indisexclusion) AND NOT indisprimary,
        LATERAL (SELECT string_agg(format('%s AS key_%s', expression, nth), ', '),
                        string_agg(format('(own.key_%1$s %2$s new.key_%1$s%3$s)', nth, operator,
                                          CASE WHEN to_jsonb(pg_index.*) @> '{"indnullsnotdistinct": true}'
                                               THEN format(' OR num_nulls(own.key_%1$s, new.key_%1$s) = 2', nth) END), ' AND ')
                 FROM walgate_mesh.index_columns(indexrelid)) AS sql (keys, clashes)
        WHERE own.is_shared
    LOOP
        RETURN QUERY SELECT it.part, gone.fields FROM walgate_mesh.as_owner(it.part, walgate_mesh.writes_of(it.part, 'take'), format(
            'DELETE FROM ONLY %1$s AS t WHERE ctid = ANY (ARRAY(
                 SELECT own.ctid FROM (SELECT ctid, %2$s FROM ONLY %1$s WHERE %3$s) AS own
                 JOIN (SELECT %2$s FROM (SELECT %4$s FROM given AS p WHERE p.has_row OFFSET 0) AS new WHERE %3$s) AS new ON %5$s
                 EXCEPT SELECT own_at FROM given))
             RETURNING %6$s', it.part::regclass, it.keys, it.predicate, it.peer_row, it.clashes, it.own_fields)) AS gone (fields text[]);
    END LOOP;
    PERFORM walgate_mesh.write_rows('take');
    WHILE has_deleted LOOP
        has_deleted := false;
        FOR it IN
            SELECT own.*, CASE relkind WHEN 'p' THEN '' ELSE 'ONLY ' END || confrelid::regclass AS parent, confrelid, sql.*
            FROM pg_temp.walgate_parts AS own JOIN pg_trigger ON tgrelid = own.part AND tgfoid = '"RI_FKey_check_ins"'::regproc
            JOIN pg_constraint AS fk ON fk.oid = tgconstraint AND convalidated AND NOT to_jsonb(fk.*) @> '{"conperiod": true}'
            JOIN pg_class ON pg_class.oid = confrelid,
            LATERAL (SELECT string_agg(format('t.%I', child.attname), ', '), string_agg(quote_ident(parent.attname), ', '),
                            string_agg(format('%I %s', parent.attname, format_type(parent.atttypid, parent.atttypmod)), ', '),
                            string_agg(format('parent.%I OPERATOR(%s.%s) t.%I%s', parent.attname, oprnamespace::regnamespace, oprname, child.attname,
                                              ' COLLATE ' || nullif(parent.attcollation, 0)::regcollation), ' AND ')
                     FROM unnest(conkey, confkey, conpfeqop) AS pair (child_number, parent_number, operator)
                     JOIN pg_attribute AS child ON child.attrelid = conrelid AND child.attnum = child_number
                     JOIN pg_attribute AS parent ON parent.attrelid = confrelid AND parent.attnum = parent_number
                     JOIN pg_operator ON pg_operator.oid = operator) AS sql (keys, parent_keys, parent_types, matches)
            WHERE own.is_shared
        LOOP
            -- The parent may have another owner.
            RETURN QUERY SELECT it.part, gone.fields FROM walgate_mesh.as_owner(it.part,
                format('SELECT * FROM walgate_mesh.as_owner(%L, ''SELECT 1'', %L) AS (%s)',
                       it.confrelid, format('SELECT %s FROM %s', it.parent_keys, it.parent), it.parent_types),
                format('DELETE FROM ONLY %s AS t WHERE num_nulls(%s) = 0 AND NOT EXISTS (SELECT FROM given AS parent WHERE %s) RETURNING %s',
                       it.part::regclass, it.keys, it.matches, it.own_fields)) AS gone (fields text[]);
            has_deleted := has_deleted OR FOUND;
        END LOOP;
    END LOOP;
END $$;

CREATE FUNCTION walgate_mesh.record_mend(action text, kind text) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin
    SET DateStyle = ISO SET IntervalStyle = postgres AS $$
DECLARE
    it record;
    sides text[] := CASE action WHEN 'take' THEN '{peer, own}' ELSE '{own, peer}' END;
BEGIN
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes AS w WHERE w.action = $1) ORDER BY part LOOP
        INSERT INTO walgate_mesh.conflicts
        SELECT clock_timestamp(), it.part::regclass::text, key, $2, kept, lost, kept_node, kept_time, lost_node, lost_time
        FROM walgate_mesh.as_owner(it.part, walgate_mesh.writes_of(it.part, action), format($sql$
            SELECT (SELECT to_jsonb(key.*) FROM (SELECT %2$s FROM (SELECT w.fields) AS p) AS key (%3$s)),
                   %4$s.row, %5$s.row, nullif(%4$s.node, ''), nullif(%4$s.time, '-infinity'), nullif(%5$s.node, ''), nullif(%5$s.time, '-infinity')
            FROM given AS w,
            LATERAL (SELECT (SELECT to_jsonb(r.*) FROM (SELECT %1$s FROM (SELECT w.fields) AS p WHERE w.has_row) AS r), w.node, w.commit_time) AS peer ("row", node, time),
            LATERAL (SELECT (SELECT to_jsonb(r.*) FROM (SELECT %1$s FROM (SELECT w.own_fields) AS p (fields) WHERE w.own_fields IS NOT NULL) AS r),
                            w.own_node, w.own_time) AS own ("row", node, time)
            WHERE %5$s.row IS NOT NULL AND own.row IS DISTINCT FROM peer.row $sql$,
            it.peer_row, it.peer_key, (SELECT string_agg(quote_ident(name), ', ' ORDER BY nth) FROM walgate_mesh.key_columns(it.part)), sides[1], sides[2])
        ) AS (key jsonb, kept jsonb, lost jsonb, kept_node text, kept_time timestamptz, lost_node text, lost_time timestamptz);
    END LOOP;
END $$;

-- Makes the writes that must reach every node. They are this node's own, and so are the latest.
CREATE FUNCTION walgate_mesh.overrule(evict bool) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = off SET session_replication_role = replica
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    it record;
    misfits jsonb;
BEGIN
    IF NOT evict AND NOT EXISTS (SELECT FROM pg_temp.walgate_writes WHERE action IN ('resend', 'evict')) THEN
        RETURN;
    END IF;
    PERFORM walgate_mesh.lock_parts(evict);
    PERFORM walgate_mesh.record_mend('resend', 'skipped');
    PERFORM walgate_mesh.record_mend('evict', 'skipped');
    UPDATE pg_temp.walgate_writes SET has_row = true, fields = own_fields WHERE action = 'resend';
    PERFORM walgate_mesh.write_rows('resend');
    IF evict THEN
        BEGIN
            SELECT jsonb_agg(misfit) INTO misfits FROM walgate_mesh.try_evictions() AS misfit;
            RAISE SQLSTATE 'WG000';
        EXCEPTION WHEN SQLSTATE 'WG000' THEN
            INSERT INTO pg_temp.walgate_writes (part, has_row, fields, action)
            SELECT part, true, fields, 'misfit' FROM jsonb_to_recordset(misfits) AS (part oid, fields text[]);
        END;
        PERFORM walgate_mesh.record_mend('misfit', 'evicted');
        UPDATE pg_temp.walgate_writes SET action = 'evict' WHERE action = 'misfit';
    END IF;
    -- A delete travels only if it has had a row, so a key that has none gets the peer's for a moment.
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes WHERE action = 'evict') ORDER BY part LOOP
        DELETE FROM pg_temp.walgate_writes WHERE part = it.part AND action = 'evict' AND fields IN (
            SELECT gone.fields FROM walgate_mesh.as_owner(it.part, walgate_mesh.writes_of(it.part, 'evict'), format(
                'DELETE FROM ONLY %s AS t USING given AS p WHERE %s RETURNING p.fields', it.part::regclass, it.same_key)) AS gone (fields text[]));
    END LOOP;
    PERFORM walgate_mesh.write_rows('evict');
    FOR it IN SELECT * FROM pg_temp.walgate_parts WHERE part IN (SELECT part FROM pg_temp.walgate_writes WHERE action = 'evict') ORDER BY part LOOP
        PERFORM walgate_mesh.write_as_owner(it.part, 'evict', format('DELETE FROM ONLY %s AS t USING given AS p WHERE %s', it.part::regclass, it.same_key));
    END LOOP;
    DELETE FROM pg_temp.walgate_writes WHERE action IN ('resend', 'evict');
    UPDATE pg_temp.walgate_peer SET skips = false;
END $$;

-- Takes the peer's rows, in one transaction. The library checks the constraints when that commits.
CREATE FUNCTION walgate_mesh.take_rows(tables regclass[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin
    SET DateStyle = ISO SET IntervalStyle = postgres SET TimeZone = UTC AS $$
DECLARE
    peer record;
    it record;
    stage text;
    detail text;
BEGIN
    SELECT * INTO peer FROM pg_temp.walgate_peer;
    PERFORM walgate_mesh.begin_mend(peer.node, peer.lsn);
    FOREACH stage IN ARRAY '{note, take}'::text[] LOOP
        IF stage = 'take' THEN
            PERFORM walgate_mesh.lock_parts(false);
        END IF;
        -- A key's version never goes back, even where the peer has forgotten its own.
        FOR it IN SELECT * FROM pg_temp.walgate_parts ORDER BY part LOOP
            PERFORM walgate_mesh.write_as_owner(it.part, stage, format(
                'SELECT count(walgate_mesh.save_version(%L, v.node, v.lsn, v.commit_time, NOT p.has_row, %s)) FROM given AS p,
                 LATERAL (VALUES (p.node, p.lsn, p.commit_time), (p.own_node, p.own_lsn, p.own_time) ORDER BY 3 DESC, 1 DESC LIMIT 1)
                     AS v (node, lsn, commit_time)', it.part, it.peer_key));
        END LOOP;
    END LOOP;
    PERFORM walgate_mesh.record_mend('take', 'mended');
    BEGIN
        PERFORM walgate_mesh.write_rows('take');
    EXCEPTION WHEN unique_violation OR exclusion_violation THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('could not apply the changes of node "%s": %s', peer.node, SQLERRM), DETAIL = detail,
            HINT = 'Change the rows here so that they fit. Or run the mend with evict => true, which deletes those that do not, on every node.';
    END;
    FOR it IN SELECT part::regclass, count(*) FROM pg_temp.walgate_writes WHERE action = 'take' GROUP BY part ORDER BY 1 LOOP
        RAISE NOTICE 'rows of % taken from node "%": %', it.part, peer.node, it.count;
    END LOOP;
    IF coalesce(cardinality(tables), 0) = 0 THEN
        DELETE FROM walgate_mesh.installation WHERE since < (SELECT max(since) FROM walgate_mesh.installation);
        DELETE FROM walgate_mesh.continuity
        WHERE subscription = peer.link::bigint AND doubted_at >= peer.lsn IS NOT TRUE
           OR sender IS NULL AND subscription NOT IN (SELECT oid::bigint FROM walgate_mesh.subscriptions());
        INSERT INTO walgate_mesh.continuity (subscription, timeline, sender_timeline, mended_through, sender)
        VALUES (peer.link, walgate_mesh.timeline(), peer.timeline, CASE WHEN tables IS NULL THEN peer.lsn END, peer.node);
    END IF;
END $$;

-- A procedure that commits can have no SET clause, so it leaves all its work to functions.
CREATE PROCEDURE walgate_mesh.mend(
    subscription name, tables regclass[] DEFAULT NULL, evict bool DEFAULT false, skip bigint DEFAULT NULL, unfiltered bool DEFAULT false
) LANGUAGE plpgsql AS $$
BEGIN
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.plan_mend(subscription, tables, skip, unfiltered);
    PERFORM walgate_mesh.compare();
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.overrule(evict IS TRUE);
    COMMIT;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    PERFORM walgate_mesh.take_rows(tables);
    COMMIT;
    PERFORM walgate_mesh.skip_on_peer(skip);
    PERFORM walgate_mesh.drop_mend_tables();
END $$;
COMMENT ON PROCEDURE walgate_mesh.mend IS 'take the rows and deletes that a subscription''s sender has and this node lacks';

REVOKE ALL ON ROUTINE walgate_mesh.lock_parts, walgate_mesh.writes_of, walgate_mesh.write_as_owner, walgate_mesh.write_rows,
    walgate_mesh.try_evictions, walgate_mesh.record_mend, walgate_mesh.overrule, walgate_mesh.take_rows, walgate_mesh.mend FROM PUBLIC;
