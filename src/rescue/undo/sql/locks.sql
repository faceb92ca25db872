-- Locks several tables without deadlocking with writers that take them in another order. It waits
-- for one only while it holds no other. If the rest do not follow well within deadlock_timeout, it
-- lets all go and starts with the one that it could not get. The last round just waits.
CREATE OR REPLACE FUNCTION pg_temp.undo_lock_all(relations regclass[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    last_round constant integer := 10;
    own_timeout text := current_setting('lock_timeout');
    patience interval := current_setting('deadlock_timeout')::interval / 2;
    relation regclass;
    deadline timestamptz;
BEGIN
    relations := array_remove(relations, NULL);
    FOR round IN 1..last_round LOOP
        deadline := NULL;
        BEGIN
            FOREACH relation IN ARRAY relations LOOP
                IF deadline IS NOT NULL THEN
                    PERFORM set_config('lock_timeout',
                        greatest(1, extract(epoch FROM deadline - clock_timestamp()) * 1000)::integer::text, true);
                END IF;
                EXECUTE format('LOCK ONLY %s IN EXCLUSIVE MODE', relation);
                deadline := CASE WHEN round < last_round THEN coalesce(deadline, clock_timestamp() + patience) END;
            END LOOP;
            PERFORM set_config('lock_timeout', own_timeout, true);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            IF deadline IS NULL THEN
                RAISE;
            END IF;
            relations := relation || array_remove(relations, relation);
        END;
    END LOOP;
END $$;
