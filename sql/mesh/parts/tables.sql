-- The inbox, and what the library records of the transactions that it applies.

CREATE TABLE walgate_mesh.inbox (parcel bytea);
COMMENT ON TABLE walgate_mesh.inbox IS 'takes what a slot with relay-to adds to its stream, and stays empty';

-- The library reads and writes these four by the places of their columns and the names of their indexes.
CREATE TABLE walgate_mesh.paths (xid bigint NOT NULL, node text NOT NULL, lsn pg_lsn, commit_time timestamptz, path json);
CREATE INDEX paths_xid ON walgate_mesh.paths (xid);
CREATE INDEX paths_commit_time ON walgate_mesh.paths (commit_time);
COMMENT ON TABLE walgate_mesh.paths IS 'where each applied transaction comes from; see origin_of';

CREATE TABLE walgate_mesh.tombstones (hash bigint NOT NULL, relation bigint NOT NULL, key bytea NOT NULL);
CREATE INDEX tombstones_hash ON walgate_mesh.tombstones (hash);
COMMENT ON TABLE walgate_mesh.tombstones IS 'the keys that have been deleted from shared tables';

CREATE TABLE walgate_mesh.conflicts (
    resolved_at timestamptz NOT NULL, relation text NOT NULL, key jsonb NOT NULL, kind text NOT NULL,
    kept jsonb, lost jsonb, kept_node text, kept_time timestamptz, lost_node text, lost_time timestamptz
);
COMMENT ON TABLE walgate_mesh.conflicts IS 'each conflict that this node has resolved';

CREATE TABLE walgate_mesh.horizon (pruned_before timestamptz NOT NULL, accepts_from timestamptz NOT NULL);
COMMENT ON TABLE walgate_mesh.horizon IS 'how far prune has gone, and the oldest write that is applied in spite of that';

CREATE FUNCTION walgate_mesh.receive() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_receive';
REVOKE ALL ON FUNCTION walgate_mesh.receive FROM PUBLIC;
CREATE TRIGGER receive BEFORE INSERT ON walgate_mesh.inbox FOR EACH ROW EXECUTE FUNCTION walgate_mesh.receive();
ALTER TABLE walgate_mesh.inbox ENABLE ALWAYS TRIGGER receive;

CREATE FUNCTION walgate_mesh.note_write() RETURNS trigger LANGUAGE c AS 'MODULE_PATHNAME', 'walgate_mesh_note_write';

-- The real pgoutput sends another server's rows of these tables under FOR ALL TABLES. Such a
-- publication also refuses a DELETE on a table with no replica identity.
CREATE FUNCTION walgate_mesh.ignore() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{paths, tombstones, conflicts, horizon}'::text[] LOOP
        EXECUTE format('CREATE TRIGGER ignore BEFORE INSERT OR UPDATE OR DELETE ON walgate_mesh.%1$I
                            FOR EACH ROW EXECUTE FUNCTION walgate_mesh.ignore();
                        ALTER TABLE walgate_mesh.%1$I ENABLE REPLICA TRIGGER ignore, REPLICA IDENTITY FULL', name);
    END LOOP;
END $$;
