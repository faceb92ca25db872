-- The checks must see what was committed while the script waited for its locks.
BEGIN ISOLATION LEVEL READ COMMITTED, READ WRITE;
SET LOCAL statement_timeout = 0;
-- Triggers, rules and cascades have had their effects, which are undone along with the rest.
SET LOCAL session_replication_role = replica;
CREATE TEMP TABLE undo_caller ON COMMIT DROP AS SELECT pg_catalog.current_schemas(false) AS schemas;
SET LOCAL search_path = pg_catalog, pg_temp;

CREATE TEMP TABLE undo_tables (
    id integer, schema_name name, table_name name, columns text COLLATE "C", is_keyless boolean
) ON COMMIT DROP;

-- Each version of a row that the transaction wrote (sign 1) or removed (sign -1), as the text of
-- the table's row type. The two versions of an UPDATE share a step.
CREATE TEMP TABLE undo_rows (id integer, step bigint, sign integer, image text COLLATE "C") ON COMMIT DROP;

-- For tables with no primary key: summed by digest, how many copies of a row the transaction left.
CREATE TEMP TABLE undo_copies (id integer, digest bigint, copies bigint) ON COMMIT DROP;

-- The net effect to reverse: the row `present`, which is at `place`, becomes `restored`.
CREATE TEMP TABLE undo_plan (
    id integer, place tid, present text COLLATE "C", restored text COLLATE "C"
) ON COMMIT DROP;
