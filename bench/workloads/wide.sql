DO $$ DECLARE cols text; vals text; BEGIN
  SELECT string_agg(format('c%s %s', i, (ARRAY['int','bigint','text','boolean','timestamp'])[i % 5 + 1]), ', '),
         string_agg((ARRAY['g','g * 1000003::bigint','''v'' || g','g % 2 = 0','timestamp ''2026-01-01'' + g * interval ''1 s'''])[i % 5 + 1], ', ')
  INTO cols, vals FROM generate_series(1, 100) i;
  EXECUTE format('CREATE TABLE wide (id int PRIMARY KEY, %s)', cols);
  COMMIT;
  FOR t IN 0..scaled(300) - 1 LOOP
    EXECUTE format('INSERT INTO wide SELECT g, %s FROM generate_series(%s, %s) g', vals, t * 100 + 1, t * 100 + 100);
    COMMIT;
  END LOOP;
END $$;
