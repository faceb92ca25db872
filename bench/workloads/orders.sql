CREATE TABLE orders (
  id bigint PRIMARY KEY, customer uuid, status varchar(16), total numeric(12,2), weight float8,
  paid boolean, placed_at timestamptz, due date, note text, attrs jsonb);
DO $$ BEGIN FOR t IN 0..scaled(1500) - 1 LOOP
  INSERT INTO orders
  SELECT g, md5(g::text)::uuid, (ARRAY['new','paid','shipped'])[g % 3 + 1], g % 100000 / 100.0, g / 7.0,
         g % 2 = 0, timestamptz '2026-01-01 00:00+00' + g * interval '1.000123 s', date '2026-01-01' + g % 365,
         CASE WHEN g % 5 > 0 THEN 'Leave it at the neighbour''s door, order ' || g END,
         jsonb_build_object('channel', 'web', 'items', g % 9)
  FROM generate_series(t * 100 + 1, t * 100 + 100) g;
  UPDATE orders SET status = 'paid', paid = true WHERE id BETWEEN t * 100 + 1 AND t * 100 + 30;
  DELETE FROM orders WHERE id BETWEEN t * 100 + 96 AND t * 100 + 100;
  COMMIT;
END LOOP; END $$;
