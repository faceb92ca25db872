\echo Use "CREATE EXTENSION walgate_mesh" to load this file. \quit

-- The schema's owner could replace what the event triggers and apply workers use.
DO $$ BEGIN
    IF NOT (SELECT rolsuper FROM pg_catalog.pg_namespace JOIN pg_catalog.pg_roles ON pg_roles.oid = nspowner WHERE nspname = 'walgate_mesh') THEN
        RAISE insufficient_privilege USING MESSAGE = 'schema "walgate_mesh" belongs to a role that is not a superuser',
            HINT = 'Drop or rename it. The extension makes its own.';
    END IF;
END $$;
GRANT USAGE ON SCHEMA walgate_mesh TO PUBLIC;

-- scripts/install.sh puts the file that each \ir names in its place.
\ir parts/tables.sql
\ir parts/inbox.sql
\ir parts/origins.sql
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
