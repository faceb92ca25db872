CREATE TABLE document (id int PRIMARY KEY, body text);
ALTER TABLE document ALTER body SET STORAGE EXTERNAL;
DO $$ BEGIN FOR t IN 0..scaled(500) - 1 LOOP
  INSERT INTO document
  SELECT g, repeat(repeat(md5(g::text) || ' plain words, ', 5) || E'it''s "quoted"\n', 32)
  FROM generate_series(t * 20 + 1, t * 20 + 20) g;
  COMMIT;
END LOOP; END $$;
