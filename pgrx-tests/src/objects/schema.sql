-- Every kind of object that a database can have. Each paragraph can be a transaction of its own.
CREATE SCHEMA store;
CREATE EXTENSION hstore SCHEMA store;
CREATE EXTENSION bloom SCHEMA public;
GRANT USAGE ON SCHEMA store TO clerk;
ALTER DEFAULT PRIVILEGES IN SCHEMA store GRANT SELECT ON TABLES TO clerk;
ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO clerk;
COMMENT ON SCHEMA store IS 'what is on the shelves';

CREATE TYPE mood AS ENUM ('calm', 'cross', 'glad');
CREATE TYPE store.place AS (aisle int, shelf text);
CREATE TYPE entry AS (id int, note text, weight numeric);
CREATE TYPE span AS RANGE (subtype = float8, subtype_diff = float8mi);
CREATE DOMAIN quantity AS int DEFAULT 1 CONSTRAINT is_positive CHECK (VALUE > 0);
CREATE TYPE code;
CREATE FUNCTION code_in(cstring) RETURNS code LANGUAGE internal IMMUTABLE STRICT AS 'int4in';
CREATE FUNCTION code_out(code) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'int4out';
CREATE TYPE code (input = code_in, output = code_out, like = int4);
CREATE FUNCTION code_cmp(code, code) RETURNS int LANGUAGE internal IMMUTABLE STRICT AS 'btint4cmp';
CREATE FUNCTION code_eq(code, code) RETURNS bool LANGUAGE internal IMMUTABLE STRICT AS 'int4eq';
CREATE FUNCTION code_lt(code, code) RETURNS bool LANGUAGE internal IMMUTABLE STRICT AS 'int4lt';
CREATE FUNCTION code_gt(code, code) RETURNS bool LANGUAGE internal IMMUTABLE STRICT AS 'int4gt';
CREATE OPERATOR = (leftarg = code, rightarg = code, function = code_eq, commutator = =);
CREATE OPERATOR < (leftarg = code, rightarg = code, function = code_lt);
CREATE OPERATOR > (leftarg = code, rightarg = code, function = code_gt, commutator = <);
CREATE OPERATOR FAMILY code_family USING btree;
CREATE OPERATOR CLASS code_ops DEFAULT FOR TYPE code USING btree FAMILY code_family AS
    OPERATOR 1 <, OPERATOR 3 =, OPERATOR 5 >, FUNCTION 1 code_cmp(code, code);
CREATE CAST (int AS code) WITHOUT FUNCTION AS ASSIGNMENT;
CREATE COLLATION bytewise (locale = 'C');
CREATE CONVERSION from_latin FOR 'LATIN1' TO 'UTF8' FROM iso8859_1_to_utf8;
CREATE ACCESS METHOD second_heap TYPE TABLE HANDLER heap_tableam_handler;
CREATE LANGUAGE second_plpgsql HANDLER plpgsql_call_handler;
CREATE FUNCTION code_from_sql(internal) RETURNS internal LANGUAGE internal IMMUTABLE AS 'prsd_lextype';
CREATE FUNCTION code_to_sql(internal) RETURNS code LANGUAGE internal IMMUTABLE AS 'int4recv';
CREATE TRANSFORM FOR code LANGUAGE second_plpgsql (FROM SQL WITH FUNCTION code_from_sql, TO SQL WITH FUNCTION code_to_sql);
CREATE TEXT SEARCH PARSER words (start = prsd_start, gettoken = prsd_nexttoken, end = prsd_end, headline = prsd_headline, lextypes = prsd_lextype);
CREATE TEXT SEARCH TEMPLATE lowering (init = dsimple_init, lexize = dsimple_lexize);
CREATE TEXT SEARCH DICTIONARY lowered (template = lowering);
CREATE TEXT SEARCH CONFIGURATION notes (parser = words);
ALTER TEXT SEARCH CONFIGURATION notes ADD MAPPING FOR asciiword, numword, uint WITH lowered;

CREATE FUNCTION twice(n int) RETURNS int IMMUTABLE RETURN n * 2;
CREATE FUNCTION filler(seed int) RETURNS text IMMUTABLE
    RETURN (SELECT string_agg(md5(seed || ':' || piece), '') FROM generate_series(1, 120) piece);
CREATE FUNCTION pass_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN coalesce(NEW, OLD); END';
CREATE FUNCTION watch_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
CREATE FUNCTION store.answer() RETURNS int LANGUAGE second_plpgsql SET work_mem = '1MB' AS 'BEGIN RETURN 42; END';
CREATE PROCEDURE store.rest(INOUT n int DEFAULT 0) LANGUAGE sql AS 'SELECT n';
CREATE AGGREGATE total(int) (sfunc = int4pl, stype = int, initcond = '0');
CREATE EVENT TRIGGER on_drop ON sql_drop EXECUTE FUNCTION watch_ddl();
CREATE SEQUENCE ticket START 100 INCREMENT 3;
SELECT nextval('ticket');
REVOKE EXECUTE ON FUNCTION store.answer FROM PUBLIC;
-- A body and a comment that are too long for their catalogs' rows.
DO $$BEGIN
    EXECUTE format('CREATE FUNCTION long_body() RETURNS text LANGUAGE sql AS %L', format('SELECT %L', filler(1) || filler(2)));
    EXECUTE format('COMMENT ON FUNCTION long_body IS %L', filler(3) || filler(4));
END$$;

-- Every table has the columns id and note. A child has its parent's id modulo 4, and no id above 8 has children.
CREATE TABLE customer (
    id serial PRIMARY KEY,
    note text,
    email text COLLATE bytewise UNIQUE,
    mood mood NOT NULL DEFAULT 'calm',
    credit numeric(8, 2) DEFAULT 7 CONSTRAINT has_credit CHECK (credit >= 0),
    joined timestamptz,
    referrer int REFERENCES customer ON DELETE SET NULL
);
CREATE TABLE purchase (
    id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    note text,
    customer int NOT NULL DEFAULT 1 REFERENCES customer ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
    amount quantity,
    price numeric(8, 2),
    doubled int GENERATED ALWAYS AS (twice(id)) STORED,
    lane int,
    UNIQUE (lane) DEFERRABLE
) WITH (fillfactor = 70);
CREATE TABLE store.document (id int PRIMARY KEY, note text, body text, title text, tags store.hstore, place store.place);
ALTER TABLE store.document ALTER body SET STORAGE EXTERNAL;
CREATE TABLE store.booking (
    id int GENERATED BY DEFAULT AS IDENTITY,
    note text,
    during span,
    code code,
    moods mood[],
    CONSTRAINT no_overlap EXCLUDE USING gist (during WITH &&)
);
CREATE TABLE keyless (id int, note text, price numeric(8, 2), body text);
CREATE TABLE "Odd ""Name""" (id int NOT NULL, note text, "Two Words" int) USING second_heap;
CREATE TABLE typed OF entry (PRIMARY KEY (id));
CREATE TABLE store.unused (id int PRIMARY KEY, note text);
CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY, note text);
CREATE TABLE animal (id int PRIMARY KEY, note text, legs int CHECK (legs >= 0));
CREATE TABLE bird (span numeric(8, 2), PRIMARY KEY (id)) INHERITS (animal);
CREATE TABLE event (id int, note text, customer int DEFAULT 1 REFERENCES customer ON DELETE CASCADE, price numeric(8, 2), PRIMARY KEY (id))
    PARTITION BY RANGE (id);
CREATE TABLE event_low PARTITION OF event FOR VALUES FROM (MINVALUE) TO (9);
CREATE TABLE event_mid PARTITION OF event FOR VALUES FROM (9) TO (17) PARTITION BY HASH (id);
CREATE TABLE event_mid_0 PARTITION OF event_mid FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE store.event_mid_1 PARTITION OF event_mid FOR VALUES WITH (MODULUS 2, REMAINDER 1);
CREATE TABLE event_rest PARTITION OF event DEFAULT;
CREATE TABLE remark (id int PRIMARY KEY, note text, event int DEFAULT 1 REFERENCES event ON DELETE CASCADE);
CREATE FOREIGN DATA WRAPPER nowhere;
CREATE SERVER far FOREIGN DATA WRAPPER nowhere OPTIONS (region 'north');
CREATE USER MAPPING FOR clerk SERVER far OPTIONS (alias 'guest');
CREATE FOREIGN TABLE store.remote (id int OPTIONS (source 'key'), note text, size int) SERVER far;

INSERT INTO customer (note, email, mood, credit, joined, referrer)
SELECT 'c' || n, n || '@example.org', (enum_range(NULL::mood))[n % 3 + 1], n * 1.25,
       timestamptz '2020-01-01 10:30Z' + n * interval '25 hours', CASE WHEN n > 8 THEN (n - 1) % 8 + 1 END
FROM generate_series(1, 24) n;
INSERT INTO purchase (note, customer, amount, price, lane) SELECT 'p' || n, (n - 1) % 8 + 1, n, n * 1.37, n FROM generate_series(1, 400) n;
INSERT INTO store.document
SELECT n, 'd' || n, CASE WHEN n < 13 THEN filler(n) END, repeat('title ' || n, n * 20), store.hstore('n', n::text), (n, 'top')::store.place
FROM generate_series(1, 24) n;
INSERT INTO store.booking (note, during, code, moods) SELECT 'b' || n, span(n, n + 1), n, '{glad,calm}' FROM generate_series(1, 24) n;
INSERT INTO keyless SELECT n / 2, 'k' || n / 2, n / 2 * 0.75, CASE WHEN n < 8 THEN filler(n / 2) END FROM generate_series(2, 41) n;
INSERT INTO "Odd ""Name""" SELECT n, 'o' || n, n FROM generate_series(1, 24) n;
INSERT INTO typed SELECT n, 't' || n, n / 8.0 FROM generate_series(1, 24) n;
INSERT INTO animal SELECT n, 'a' || n, 4 FROM generate_series(1, 12) n;
INSERT INTO bird SELECT n, 'b' || n, 2, n * 0.31 FROM generate_series(13, 24) n;
INSERT INTO event SELECT n, 'e' || n, (n - 1) % 8 + 1, n * 2.45 FROM generate_series(1, 24) n;
INSERT INTO remark SELECT n, 'r' || n, (n - 1) % 8 + 1 FROM generate_series(1, 24) n;
SET CONSTRAINTS ALL IMMEDIATE;

-- The rows that are there have this column only in the catalog.
ALTER TABLE customer ADD tier int NOT NULL DEFAULT 3;
ALTER TABLE keyless ADD gone int, ADD CONSTRAINT is_known CHECK (id < 1000) NOT VALID;
ALTER TABLE keyless DROP gone, REPLICA IDENTITY FULL;
CREATE INDEX customer_note ON customer (lower(note)) INCLUDE (credit) WHERE id <> 5;
CREATE INDEX purchase_note ON purchase (note DESC);
CREATE INDEX purchase_twice ON purchase (twice(customer));
CREATE INDEX purchase_summary ON purchase USING brin (id);
CREATE INDEX document_words ON store.document USING gin (to_tsvector('notes', note));
CREATE INDEX document_tags ON store.document USING gist (tags);
CREATE INDEX booking_code ON store.booking (code);
CREATE INDEX booking_note ON store.booking USING spgist (note);
CREATE INDEX keyless_note ON keyless USING hash (note);
CREATE INDEX remark_note ON remark USING bloom (note);
CREATE INDEX event_note ON event (note);
CREATE INDEX scratch_note ON scratch (note);
CREATE UNIQUE INDEX odd_id ON "Odd ""Name""" (id);
ALTER TABLE "Odd ""Name""" REPLICA IDENTITY USING INDEX odd_id, CLUSTER ON odd_id, OWNER TO clerk;
CREATE STATISTICS purchase_pairs ON customer, amount FROM purchase;
CREATE VIEW spending AS SELECT c.id, c.email, total(p.amount) AS items FROM customer c JOIN purchase p ON p.customer = c.id GROUP BY c.id;
CREATE VIEW store.big_spender WITH (security_barrier) AS SELECT * FROM spending WHERE items > 10000;
CREATE MATERIALIZED VIEW store.digest AS SELECT id, body FROM store.document;
CREATE UNIQUE INDEX digest_id ON store.digest (id);
CREATE MATERIALIZED VIEW unfilled AS SELECT legs FROM animal WITH NO DATA;
CREATE FUNCTION store.count_remarks() RETURNS bigint BEGIN ATOMIC SELECT count(event) FROM remark; END;
CREATE RULE keep_spending AS ON DELETE TO spending DO INSTEAD NOTHING;
CREATE RULE announce AS ON DELETE TO typed DO ALSO NOTIFY typed;
CREATE TRIGGER before_write BEFORE INSERT OR UPDATE OF credit ON customer FOR EACH ROW EXECUTE FUNCTION pass_row();
CREATE TRIGGER after_write AFTER UPDATE ON event FOR EACH ROW WHEN (NEW.price > 3) EXECUTE FUNCTION pass_row();
CREATE TRIGGER in_place INSTEAD OF INSERT ON spending FOR EACH ROW EXECUTE FUNCTION pass_row();
CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON animal DEFERRABLE FOR EACH ROW EXECUTE FUNCTION pass_row();
ALTER TABLE purchase ENABLE ROW LEVEL SECURITY;
CREATE POLICY small_only ON purchase TO clerk USING (amount < 10);
CREATE PUBLICATION some_tables FOR TABLE keyless, event, store.document;
GRANT SELECT, UPDATE (note, credit) ON customer TO clerk WITH GRANT OPTION;
GRANT SELECT ON spending TO PUBLIC;
COMMENT ON TABLE customer IS 'who buys';
COMMENT ON COLUMN customer.credit IS 'in euros';
COMMENT ON CONSTRAINT has_credit ON customer IS 'no debts';
COMMENT ON INDEX purchase_note IS 'newest first';
DO $$BEGIN
    IF current_setting('server_version_num')::int >= 150000 THEN
        CREATE SCHEMA published;
        EXECUTE 'CREATE PUBLICATION filtered FOR TABLE remark WHERE (id > 3), TABLES IN SCHEMA published';
        EXECUTE 'CREATE UNIQUE INDEX typed_id ON typed (id, weight) NULLS NOT DISTINCT';
    END IF;
    IF current_setting('server_version_num')::int >= 180000 THEN
        EXECUTE 'ALTER TABLE animal ADD pairs int GENERATED ALWAYS AS (legs / 2) VIRTUAL';
        EXECUTE 'ALTER TABLE bird ADD CONSTRAINT is_small CHECK (span < 1) NOT ENFORCED';
    END IF;
END$$;
