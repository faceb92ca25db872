CREATE TEMP TABLE undo_tables (
    id integer, table_oid oid, schema_name name, table_name name, is_keyless boolean
) ON COMMIT DROP;

-- A locator is a column of the key or, with no key, of the digest. A checked column is one that the
-- transactions changed in some row.
CREATE TEMP TABLE undo_attributes (
    id integer, nth integer, number smallint, name name, type text COLLATE "C",
    is_locator boolean, is_checked boolean, has_stored boolean
) ON COMMIT DROP;

-- One line for each row that the undo inserts, updates or deletes. A row is the text of a record.
CREATE TEMP TABLE undo_rows (
    id integer,
    action text COLLATE "C",
    -- A digit for each column: 1 if the transactions changed it, 2 if it is only given to tell the row
    -- from another with its key or to put it back, and otherwise 0.
    mask text COLLATE "C",
    -- The changed columns as they were before, and as the transactions left them.
    restored text COLLATE "C",
    present text COLLATE "C",
    -- The key as they left it.
    key text COLLATE "C",
    -- Shared by the delete and the insert that take a row back to another partition.
    pair bigint,
    -- With no key: the commit that left it so, the digest of the row as they left it (or of a deleted
    -- one), its digest when the script was made, its place then, and the start of its text.
    left_at bigint,
    digest bigint,
    latest_digest bigint,
    hint tid,
    label text COLLATE "C",
    -- The key that a later transaction gave the row, and who wrote that version.
    moved text COLLATE "C",
    writer xid,
    -- The stored bytes of each value that has no exact text.
    stored jsonb,
    -- Whether a later transaction deleted the row; whether one between two of those that are undone
    -- overwrote a changed column; and whether every column is given.
    is_gone boolean,
    is_contested boolean,
    is_whole boolean,
    line bigint GENERATED ALWAYS AS IDENTITY (CACHE 10000)
) ON COMMIT DROP;

-- With no key: summed by digest, the copies of a row when the script was made, and as the transactions
-- left the table. A line with `changed_at` takes back what another transaction did at that commit.
CREATE TEMP TABLE undo_copies (id integer, digest bigint, made bigint, as_left bigint, changed_at bigint) ON COMMIT DROP;

-- The columns of undo_attributes as the catalog has them when the script runs. `base` is the type
-- without its domains, whose checks are to run only when a row is written.
CREATE TEMP TABLE undo_layout (
    id integer, nth integer, number smallint, name name, base text, collation_clause text,
    is_locator boolean, is_checked boolean, has_stored boolean,
    is_generated boolean, is_fixed boolean, is_in_foreign_key boolean
) ON COMMIT DROP;
