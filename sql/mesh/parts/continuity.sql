-- Noticing that a node has failed over or been restored.

CREATE FUNCTION walgate_mesh.timeline() RETURNS bigint LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN NOT pg_is_in_recovery() THEN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint END
$$;

CREATE FUNCTION walgate_mesh.subscriptions() RETURNS SETOF pg_catalog.pg_subscription LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT * FROM pg_subscription WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
$$;

-- A node's own dump lacks its versions and deleted keys, and whatever came after it. Another node's
-- dump is a first copy, which the stream brings up to date only if the slot is the older, and nothing shows that.
-- What a dropped subscription knew of its sender stays. If that was nothing, a new one starts where it did.
CREATE PROCEDURE walgate_mesh.note_subscriptions()
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
DECLARE
    own timestamptz := (SELECT max(since) FROM walgate_mesh.installation);
    is_restored bool := EXISTS (SELECT FROM walgate_mesh.installation WHERE since < own AND lower(node) = lower(walgate_mesh.node()));
BEGIN
    UPDATE walgate_mesh.installation SET node = walgate_mesh.node() WHERE since = own AND node IS DISTINCT FROM walgate_mesh.node();
    DELETE FROM walgate_mesh.continuity AS it
    WHERE (is_restored AND timeline <> 0) OR (sender IS NULL AND subscription NOT IN (SELECT oid::bigint FROM walgate_mesh.subscriptions())
        AND (timeline IS NULL OR it.subscription IN (SELECT subscription FROM walgate_mesh.continuity WHERE sender IS NOT NULL)));
    INSERT INTO walgate_mesh.continuity (subscription, doubted_at)
    SELECT oid, '0/2' FROM walgate_mesh.subscriptions()
    WHERE oid::bigint NOT IN (SELECT subscription FROM walgate_mesh.continuity WHERE timeline IS NOT NULL)
      AND NOT is_restored AND EXISTS (SELECT FROM walgate_mesh.installation WHERE since < own);
    INSERT INTO walgate_mesh.continuity (subscription, timeline, since)
    SELECT oid, CASE WHEN is_restored THEN 0 ELSE least(dropped.timeline, walgate_mesh.timeline()) END, least(dropped.since, clock_timestamp())
    FROM walgate_mesh.subscriptions(), (
        SELECT min(timeline), min(since) FROM walgate_mesh.continuity
        WHERE sender IS NULL AND subscription NOT IN (SELECT oid::bigint FROM walgate_mesh.subscriptions())
    ) AS dropped (timeline, since)
    WHERE oid::bigint NOT IN (SELECT subscription FROM walgate_mesh.continuity WHERE timeline IS NOT NULL);
END $$;
CALL walgate_mesh.note_subscriptions();
CREATE FUNCTION walgate_mesh.note_subscription() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    CALL walgate_mesh.note_subscriptions();
END $$;
CREATE EVENT TRIGGER walgate_mesh_note_subscription ON ddl_command_end WHEN TAG IN ('CREATE SUBSCRIPTION', 'ALTER SUBSCRIPTION')
    EXECUTE FUNCTION walgate_mesh.note_subscription();
ALTER EVENT TRIGGER walgate_mesh_note_subscription ENABLE ALWAYS;

-- The library calls this before an undo commits. A shape that the transaction has written is one that it has taken back.
CREATE FUNCTION walgate_mesh.note_undo() RETURNS void
    LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
    INSERT INTO walgate_mesh.continuity (subscription, doubted_at)
    SELECT srsubid::bigint, '0/0'::pg_lsn FROM pg_trigger JOIN pg_subscription_rel ON srrelid = tgrelid
    WHERE tgname = 'walgate_mesh_shape' AND age(pg_trigger.xmin) <= 0
    EXCEPT SELECT subscription, doubted_at FROM walgate_mesh.continuity
$$;

CREATE FUNCTION walgate_mesh.failover_problems() RETURNS TABLE (kind text, object text, problem text, hint text)
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN QUERY
    SELECT DISTINCT 'unmended', subname::text,
           CASE WHEN timeline = 0 THEN 'this node has been restored from a dump, and may lack rows'
                WHEN timeline IS NOT NULL THEN 'this node has failed over, and may lack rows'
                WHEN doubted_at = '0/0' THEN 'a migration of a shared table has been undone here, and its rows may lack values'
                WHEN doubted_at = '0/1' THEN 'it has gained a publication or a table with no copy, and may lack the earlier rows'
                WHEN doubted_at = '0/2' THEN 'this node has been seeded from a dump, and may lack what was written before the slot was made'
                ELSE 'its sender has been mended, and has got rows that this node lacks' END,
           format('Run CALL walgate_mesh.mend(%L).', subname)
    FROM walgate_mesh.continuity JOIN walgate_mesh.subscriptions() ON oid::bigint = subscription
    WHERE timeline <> walgate_mesh.timeline() OR doubted_at IS NOT NULL;

    IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_type = 'physical' AND NOT temporary AND slot_name <> 'walgate')
       AND NOT EXISTS (SELECT FROM pg_stat_replication JOIN pg_stat_activity USING (pid) WHERE datid IS NULL AND replay_lsn IS NOT NULL) THEN
        RETURN;
    END IF;
    RETURN QUERY
    SELECT 'failover', subname::text, 'it confirms rows before a standby has them, and no mend brings back those of ' || min(srrelid::regclass::text),
           format('Share the table. Or name the standby in synchronous_standby_names, and run ALTER SUBSCRIPTION %I SET (synchronous_commit = on).', subname)
    FROM walgate_mesh.subscriptions() AS link JOIN pg_subscription_rel ON srsubid = link.oid
    JOIN pg_class ON pg_class.oid = srrelid AND relnamespace <> 'walgate_mesh'::regnamespace AND NOT walgate_mesh.is_shared(srrelid)
                 AND NOT walgate_mesh.has_trigger(srrelid, 'local')
    WHERE lower(subsynccommit) IN ('off', 'local', 'false', 'no', '0') OR current_setting('synchronous_standby_names') = ''
    GROUP BY subname;
    IF to_regclass('walgate.options') IS NOT NULL THEN
        RETURN QUERY
        SELECT 'failover', slot_name::text, 'its relay-to is stored on this server alone, so a standby would not have it',
               'Declare it in walgate.slot_options, and then run walgate.reset for it.'
        FROM walgate.options AS it JOIN pg_replication_slots USING (slot_name)
        WHERE it.name = 'relay-to' AND it.source = 'stored' AND pg_replication_slots.database = current_database();
    END IF;
END $$;

REVOKE ALL ON ROUTINE walgate_mesh.subscriptions, walgate_mesh.note_subscriptions, walgate_mesh.note_subscription,
    walgate_mesh.failover_problems FROM PUBLIC;
