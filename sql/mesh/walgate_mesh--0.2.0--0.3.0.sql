\echo Use "ALTER EXTENSION walgate_mesh UPDATE" to load this file. \quit

DROP EVENT TRIGGER walgate_mesh_refuse_rewrite;
DROP EVENT TRIGGER walgate_mesh_keep_shared;
DROP FUNCTION walgate_mesh.refuse_rewrite, walgate_mesh.keep_shared, walgate_mesh.share, walgate_mesh.unshare;

-- scripts/install.sh puts the file that each \ir names in its place.
\ir parts/sequences.sql
\ir parts/prune.sql
\ir parts/shapes.sql
\ir parts/migrations.sql
\ir parts/sharing.sql
\ir parts/events.sql
\ir parts/publications.sql
\ir parts/versions.sql
\ir parts/continuity.sql
\ir parts/mend-reading.sql
\ir parts/mend-peer.sql
\ir parts/mend-comparing.sql
\ir parts/mend-writing.sql
\ir parts/problems.sql

-- The tables that are shared already get their shapes, and each partition a trigger of its own. They go on taking inserts.
DO $$
DECLARE
    tables oid[] := ARRAY(SELECT tgrelid FROM pg_catalog.pg_trigger WHERE tgname = 'walgate_mesh_shared');
    member regclass;
BEGIN
    PERFORM pg_catalog.set_config('walgate_mesh.is_busy', 'on', true);
    PERFORM walgate_mesh.drop_triggers(tgrelid, 'shared') FROM pg_catalog.pg_trigger JOIN pg_catalog.pg_class ON pg_class.oid = tgrelid
    WHERE tgname = 'walgate_mesh_shared' AND relkind = 'p' AND tgparentid = 0;
    FOR member IN SELECT it FROM walgate_mesh.family(tables) AS it WHERE it = ANY (tables) LOOP
        PERFORM walgate_mesh.equip(member, NULL);
        PERFORM walgate_mesh.drop_triggers(member, 'unsplit');
        PERFORM walgate_mesh.follow(member);
    END LOOP;
    PERFORM pg_catalog.set_config('walgate_mesh.is_busy', 'off', true);
END $$;
