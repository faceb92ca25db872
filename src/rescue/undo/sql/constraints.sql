-- The server enforces foreign keys and deferrable constraints with triggers, which are off. They
-- are checked here instead, once every table has been restored.

-- Looks for rows that the undo of one table leaves without a parent: among those that it restored
-- if that table is the referencing one, and otherwise among the children of those that it removed.
CREATE OR REPLACE FUNCTION pg_temp.undo_check_foreign_key(
    table_id integer, fk pg_constraint, is_referencing boolean)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    key smallint[] := CASE WHEN is_referencing THEN fk.conkey ELSE fk.confkey END;
    keyed regclass := CASE WHEN is_referencing THEN fk.conrelid ELSE fk.confrelid END;
    changed_keys text := format('(SELECT %s FROM %s p WHERE pg_catalog.record_image_ne(ROW(%s), ROW(%s)))',
        pg_temp.undo_columns(keyed, key, CASE WHEN is_referencing THEN '(after).%I' ELSE '(before).%I' END),
        pg_temp.undo_planned(table_id, CASE WHEN is_referencing THEN 'action <> ''delete''' ELSE 'place IS NOT NULL' END),
        pg_temp.undo_columns(keyed, key, '(before).%I'), pg_temp.undo_columns(keyed, key, '(after).%I'));
    child_key text := pg_temp.undo_columns(fk.conrelid, fk.conkey, 'child.%I');
    children text;
    matches text;
    is_complete text;
    covers text;
    is_orphan text;
    orphan text;
    message text := format('the undo would violate foreign key %I of table %s', fk.conname, fk.conrelid::regclass);
BEGIN
    -- The last column of a PERIOD key must be covered by all of its parents together.
    SELECT string_agg(pg_temp.undo_compare(
               format('parent.%I', p.attname), k.operator_id, format('child.%I', c.attname), p.attcollation), ' AND '),
           string_agg(format('pg_catalog.num_nulls(child.%I) = 0', c.attname), ' AND '),
           max(format('HAVING child.%I OPERATOR(pg_catalog.<@) pg_catalog.range_agg(parent.%I)', c.attname, p.attname))
               FILTER (WHERE k.nth = cardinality(key) AND to_jsonb(fk) @> '{"conperiod": true}')
    INTO matches, is_complete, covers
    FROM unnest(fk.confkey, fk.conpfeqop, fk.conkey) WITH ORDINALITY AS k(parent, operator_id, child, nth)
    JOIN pg_attribute p ON p.attrelid = fk.confrelid AND p.attnum = k.parent
    JOIN pg_attribute c ON c.attrelid = fk.conrelid AND c.attnum = k.child;

    is_orphan := format('NOT EXISTS (SELECT FROM %s parent WHERE %s %s OFFSET 0)',
        pg_temp.undo_covered(fk.confrelid), matches, covers);
    -- The referenced columns always have an index. The referencing ones may not.
    PERFORM pg_temp.undo_choose_joins(true);
    IF is_referencing THEN
        children := changed_keys;
    ELSIF EXISTS (SELECT FROM pg_index WHERE indrelid = fk.conrelid AND indisvalid AND indpred IS NULL
                  AND (indkey::smallint[])[0:least(cardinality(key), indnkeyatts) - 1] @> fk.conkey) THEN
        children := format('(SELECT child.* FROM %s parent, LATERAL (SELECT %s FROM %s child WHERE %s OFFSET 0) child)',
            changed_keys, child_key, pg_temp.undo_covered(fk.conrelid), matches);
    ELSE
        children := format('(SELECT %s FROM %s child WHERE EXISTS (SELECT FROM %s parent WHERE %s) OFFSET 0)',
            child_key, pg_temp.undo_covered(fk.conrelid), changed_keys, matches);
        -- One pass over the children. Their parents are still looked up by index.
        PERFORM set_config('enable_nestloop', 'off', true), set_config('enable_hashjoin', 'on', true),
            set_config('enable_mergejoin', 'on', true);
    END IF;
    orphan := pg_temp.undo_query(format('SELECT min(ROW(%s)::text) FROM %s child WHERE %s AND %s',
        child_key, children, is_complete, is_orphan));
    IF orphan IS NULL THEN
        RETURN;
    END IF;
    orphan := format('Key (%s)=%s has no row in table %s.',
        pg_temp.undo_columns(fk.conrelid, fk.conkey, '%I'), left(orphan, 500), fk.confrelid::regclass);
    -- Under a NOT VALID key, the restored row may never have had a parent.
    IF is_referencing AND NOT fk.convalidated THEN
        RAISE WARNING USING MESSAGE = format('a restored row violates NOT VALID foreign key %I of table %s',
            fk.conname, fk.conrelid::regclass), DETAIL = orphan;
    ELSE
        RAISE foreign_key_violation USING MESSAGE = message, DETAIL = orphan,
            HINT = 'Nothing was changed. A later change must be undone first.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_check_deferrable(relation regclass, rule pg_constraint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    index pg_index := (SELECT i FROM pg_index i WHERE indexrelid = rule.conindid);
    keys text := pg_temp.undo_columns(relation, rule.conkey, 't.%I');
    predicate text;
    conflicts text;
    conflict text;
BEGIN
    PERFORM pg_temp.undo_choose_joins(rule.conexclop IS NOT NULL);
    IF rule.conexclop IS NULL THEN
        conflict := pg_temp.undo_query(format(
            'SELECT ROW(%1$s)::text FROM ONLY %2$s t WHERE %3$L OR pg_catalog.num_nulls(%1$s) = 0
             GROUP BY %1$s HAVING count(*) > 1 LIMIT 1',
            keys, relation, to_jsonb(index) @> '{"indnullsnotdistinct": true}'));
    ELSE
        -- Expressions are printed under the path that will read them, and so qualified as it needs.
        predicate := pg_temp.undo_query(format(
            'SELECT pg_catalog.pg_get_expr(indpred, indrelid) FROM pg_index WHERE indexrelid = %s::oid', rule.conindid));
        SELECT string_agg(format('%s AS k%s', pg_temp.undo_query(format('SELECT pg_catalog.pg_get_indexdef(%s, %s, false)', rule.conindid, nth)), nth), ', '),
               string_agg(pg_temp.undo_compare('a.k' || nth, operator_id, 'b.k' || nth, index.indcollation[nth - 1]), ' AND ')
        INTO keys, conflicts FROM unnest(rule.conexclop) WITH ORDINALITY AS k(operator_id, nth);
        -- No row that this transaction wrote has a positive age.
        conflict := pg_temp.undo_query(format(
            'WITH k AS NOT MATERIALIZED (SELECT ctid AS place, age(xmin) AS age, %s FROM ONLY %s WHERE %s)
             SELECT min(ROW(a.k1)::text) FROM k a JOIN k b ON %s WHERE a.age <= 0 AND a.place <> b.place',
            keys, relation, coalesce(predicate, 'true'), conflicts));
    END IF;
    IF conflict IS NOT NULL THEN
        RAISE USING ERRCODE = CASE WHEN rule.conexclop IS NULL THEN 'unique_violation' ELSE 'exclusion_violation' END,
            MESSAGE = format('the undo would violate constraint %I of table %s', rule.conname, relation),
            DETAIL = format('Key %s conflicts with another row.', left(conflict, 500)),
            HINT = 'Nothing was changed. Either the script has been run before, or a later change must be undone first.';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pg_temp.undo_check_constraints(table_id integer, relation regclass)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    lineage oid[] := pg_temp.undo_lineage(relation);
BEGIN
    PERFORM pg_temp.undo_check_deferrable(relation, c)
    FROM pg_constraint c WHERE conrelid = relation AND contype IN ('p', 'u', 'x') AND condeferrable;
    -- A partition's copy of a foreign key has a parent constraint, which covers it.
    PERFORM pg_temp.undo_check_foreign_key(table_id, c, is_referencing)
    FROM pg_constraint c, LATERAL (VALUES (conrelid, true), (confrelid, false)) side(member, is_referencing)
    WHERE contype = 'f' AND conparentid = 0 AND member = ANY (lineage)
        AND CASE WHEN member = ANY (lineage) THEN NOT to_jsonb(c) @> '{"conenforced": false}' END;
END $$;

-- What a cascade did to an unlogged table is not in the WAL.
CREATE OR REPLACE FUNCTION pg_temp.undo_warn_of_unlogged(table_id integer, relation regclass, inserted bigint, updated bigint)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    child regclass;
BEGIN
    FOR child IN
        SELECT DISTINCT conrelid FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
        WHERE contype = 'f' AND confrelid = relation AND relpersistence = 'u'
            AND (inserted > 0 AND confdeltype IN ('c', 'n', 'd')
                 OR updated > 0 AND confupdtype IN ('c', 'n', 'd')
                    AND confkey && ARRAY(SELECT number FROM undo_layout WHERE id = table_id AND is_checked))
    LOOP
        RAISE WARNING USING
            MESSAGE = format('what cascaded from table %s into unlogged table %s is not undone', relation, child),
            DETAIL = 'Its changes are not in the WAL, so any rows that it lost stay lost.';
    END LOOP;
END $$;
