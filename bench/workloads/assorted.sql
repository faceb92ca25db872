CREATE TYPE severity AS ENUM ('debug', 'notice', 'warning', 'error');
CREATE TYPE place AS (site text, rack int);
CREATE DOMAIN percent AS smallint CHECK (VALUE BETWEEN 0 AND 100);
CREATE TABLE reading (
  id int PRIMARY KEY, level severity, digest bytea, samples int[], tags text[], took interval,
  host inet, starts time, ratio real, battery percent, country char(2), raw json, at place,
  valid tstzrange, remark text);
ALTER TABLE reading REPLICA IDENTITY FULL;
DO $$ BEGIN FOR t IN 0..scaled(1500) - 1 LOOP
  INSERT INTO reading
  SELECT g, (enum_range(NULL::severity))[g % 4 + 1], sha256(int4send(g)),
         ARRAY[g, g % 7, g % 1009, -g], ARRAY['zone ' || g % 12, 'v' || g % 5],
         g * interval '1.25 s', inet '10.0.0.0' + g, time '00:00' + g * interval '1.5 s',
         g / 3.0, g % 101, (ARRAY['CH','JP','BR'])[g % 3 + 1],
         json_build_object('seq', g, 'ok', g % 3 > 0), ROW('site ' || g % 40, g % 16)::place,
         tstzrange(timestamptz '2026-01-01 00:00+00' + g * interval '1 min', NULL),
         'Zürich → 東京, leg ' || g
  FROM generate_series(t * 50 + 1, t * 50 + 50) g;
  UPDATE reading SET level = 'error' WHERE id BETWEEN t * 50 + 1 AND t * 50 + 10;
  COMMIT;
END LOOP; END $$;
