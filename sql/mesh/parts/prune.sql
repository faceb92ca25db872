-- Forgetting what no link can still need.

CREATE OR REPLACE FUNCTION walgate_mesh.prune(age interval) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    cutoff timestamptz := clock_timestamp() - age;
BEGIN
    IF cutoff <= clock_timestamp() IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'the age must not be null or negative',
            HINT = 'Give more than the longest delay or outage of any link, such as ''7 days''.';
    END IF;
    -- A subscription has this lock while it resolves conflicts.
    LOCK TABLE walgate_mesh.horizon IN EXCLUSIVE MODE;
    DELETE FROM walgate_mesh.horizon WHERE pruned_before < cutoff;
    INSERT INTO walgate_mesh.horizon SELECT cutoff, cutoff WHERE NOT EXISTS (SELECT FROM walgate_mesh.horizon);
    DELETE FROM walgate_mesh.versions WHERE commit_time < cutoff;
    DELETE FROM walgate_mesh.arrivals WHERE period < cutoff;
    -- pg_upgrade loses the commit timestamps. The other tables still have the times.
    DELETE FROM walgate_mesh.tombstones AS it
    WHERE coalesce(pg_xact_commit_timestamp(it.xmin), (SELECT max(commit_time) FROM walgate_mesh.paths WHERE xid = it.xmin::text::bigint)) >= cutoff IS NOT TRUE
      AND NOT EXISTS (SELECT FROM walgate_mesh.versions WHERE hash = it.hash);
    DELETE FROM walgate_mesh.restatements AS it
    WHERE coalesce(pg_xact_commit_timestamp(it.xmin), (SELECT max(commit_time) FROM walgate_mesh.paths WHERE xid = it.xmin::text::bigint)) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.paths WHERE coalesce(nullif(commit_time, '-infinity'), pg_xact_commit_timestamp(xmin)) >= cutoff IS NOT TRUE;
    DELETE FROM walgate_mesh.conflicts WHERE resolved_at < cutoff;
END $$;
COMMENT ON FUNCTION walgate_mesh.prune IS 'forget the paths, conflicts and deleted keys that are older';
REVOKE ALL ON FUNCTION walgate_mesh.prune FROM PUBLIC;
