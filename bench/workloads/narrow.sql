CREATE TABLE narrow (id int PRIMARY KEY, n int, label text);
DO $$ BEGIN FOR t IN 0..scaled(500) - 1 LOOP
  INSERT INTO narrow SELECT g, g % 9973, 'item ' || g FROM generate_series(t * 1000 + 1, t * 1000 + 1000) g;
  COMMIT;
END LOOP; END $$;
