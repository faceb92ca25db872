-- What the generator starts from. The key column of every table has a name that starts with "id".
CREATE ROLE app;
CREATE SCHEMA annex;
CREATE SEQUENCE numbers;
CREATE TYPE mood AS ENUM ('low', 'even', 'high');
CREATE TYPE pair AS (a int, b text);
CREATE DOMAIN amount AS int;
CREATE FUNCTION do_nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';

CREATE TABLE keyed (id int PRIMARY KEY, n int DEFAULT 0, body text, state mood, place pair);
CREATE TABLE keyless (id int, n amount, code varchar(20), body text, states mood[]);
CREATE TABLE annex.ledger (
    id int PRIMARY KEY, price numeric(8, 2), document jsonb,
    entry int GENERATED ALWAYS AS IDENTITY, page int GENERATED ALWAYS AS (id / 10) STORED
);
CREATE TABLE stray (id int NOT NULL, n int, code varchar(20));

CREATE TABLE sliced (id int PRIMARY KEY, n int, body text, place pair) PARTITION BY RANGE (id);
CREATE TABLE slice_0 PARTITION OF sliced FOR VALUES FROM (0) TO (100000);
CREATE TABLE slice_1 (place pair, body text, n int, id int NOT NULL);
ALTER TABLE sliced ATTACH PARTITION slice_1 FOR VALUES FROM (100000) TO (200000);
CREATE TABLE slice_rest PARTITION OF sliced DEFAULT;

-- With no default partition, this one allows a concurrent detach.
CREATE TABLE halved (id int, n int, body text) PARTITION BY RANGE (id);
CREATE TABLE half_0 PARTITION OF halved FOR VALUES FROM (0) TO (300000);
CREATE TABLE half_1 PARTITION OF halved FOR VALUES FROM (300000) TO (600000);

CREATE TABLE elder (id int PRIMARY KEY, n int, code varchar(20));
CREATE TABLE heir (body text) INHERITS (elder);
