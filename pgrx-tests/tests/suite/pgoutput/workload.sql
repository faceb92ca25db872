-- Every kind of pgoutput message. A "large" insert overflows a logical_decoding_work_mem of 64kB.
CREATE PROCEDURE large(first int) LANGUAGE sql AS $$
    INSERT INTO plain SELECT n, repeat('x', 1500) FROM generate_series(first, first + 59) n
$$;

INSERT INTO plain VALUES (1, repeat('toast', 2000), 'calm', now(), '{1.50,NULL}'), (2, NULL, NULL, NULL, NULL);
UPDATE plain SET mood = 'cross';
UPDATE plain SET id = 3 WHERE id = 2;
DELETE FROM plain WHERE id = 1;
INSERT INTO whole VALUES (1);
INSERT INTO parted VALUES (1, 'through the root');
INSERT INTO unpublished VALUES (1);
BEGIN;
INSERT INTO whole VALUES (2);
ALTER TABLE whole ADD note text;
INSERT INTO whole VALUES (3);
COMMIT;
TRUNCATE whole, parted, unpublished RESTART IDENTITY;
TRUNCATE unpublished;
ALTER TABLE plain ALTER amounts TYPE text;

SELECT pg_logical_emit_message(true, 'p', 'alone in its transaction');
BEGIN;
INSERT INTO whole VALUES (4);
SELECT pg_logical_emit_message(false, 'p', 'at once');
SELECT pg_logical_emit_message(true, 'p', 'at the commit');
COMMIT;

BEGIN;
CALL large(100);
SAVEPOINT a;
CALL large(200);
ROLLBACK TO a;
SELECT pg_logical_emit_message(true, 'p', 'in a block');
TRUNCATE whole;
CALL large(300);
COMMIT;
BEGIN;
CALL large(400);
ROLLBACK;
INSERT INTO unpublished SELECT n, repeat('x', 1500) FROM generate_series(1, 60) n;

BEGIN; INSERT INTO whole VALUES (5); PREPARE TRANSACTION 'kept';
BEGIN; INSERT INTO whole VALUES (6); PREPARE TRANSACTION 'undone';
BEGIN; INSERT INTO unpublished VALUES (2); PREPARE TRANSACTION 'unpublished';
BEGIN; PREPARE TRANSACTION 'empty';
BEGIN; CALL large(500); PREPARE TRANSACTION 'large';
BEGIN; INSERT INTO whole VALUES (7); PREPARE TRANSACTION 'committed under an origin';
COMMIT PREPARED 'kept';
ROLLBACK PREPARED 'undone';
COMMIT PREPARED 'unpublished';
COMMIT PREPARED 'empty';
COMMIT PREPARED 'large';

SELECT pg_replication_origin_session_setup('app');
INSERT INTO whole VALUES (8);
BEGIN;
SELECT pg_replication_origin_xact_setup('1/2', '2020-01-01 00:00+00');
INSERT INTO whole VALUES (9);
COMMIT;
CALL large(600);
INSERT INTO unpublished VALUES (3);
SELECT pg_logical_emit_message(false, 'p', 'under an origin');
COMMIT PREPARED 'committed under an origin';
BEGIN; INSERT INTO whole VALUES (10); PREPARE TRANSACTION 'prepared under an origin';
BEGIN; CALL large(700); PREPARE TRANSACTION 'large under an origin';
SELECT pg_replication_origin_session_reset();
COMMIT PREPARED 'prepared under an origin';
COMMIT PREPARED 'large under an origin';

-- Decoding these stops short, at a look at the catalog that finds them rolled back.
BEGIN; ALTER TABLE whole ADD gone int; INSERT INTO whole VALUES (0); PREPARE TRANSACTION 'cut short';
ROLLBACK PREPARED 'cut short';
BEGIN; CALL large(900); ALTER TABLE plain ADD gone int; CALL large(1000); ROLLBACK;

ALTER PUBLICATION a ADD TABLE unpublished;
INSERT INTO unpublished VALUES (4, 'published now');
