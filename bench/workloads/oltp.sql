CREATE TABLE account (id int PRIMARY KEY, balance bigint, owner text);
CREATE TABLE ledger (id bigint PRIMARY KEY, account int, delta int, at timestamp);
INSERT INTO account SELECT g, 0, 'owner ' || g FROM generate_series(0, 9999) g;
DO $$ BEGIN FOR t IN 1..scaled(60000) LOOP
  UPDATE account SET balance = balance + t % 97 WHERE id = t * 7919 % 10000;
  INSERT INTO ledger VALUES (t, t * 7919 % 10000, t % 97, timestamp '2026-01-01' + t * interval '1 s');
  COMMIT;
END LOOP; END $$;
