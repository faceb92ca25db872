-- The statement that validates each of the restored constraints. Rows are checked in the tables that store
-- them, and a foreign key's copy for one referenced partition has no rows of its own.
SELECT own.oid, CASE WHEN own.contypid <> 0
    THEN format('ALTER DOMAIN %s VALIDATE CONSTRAINT %I', own.contypid::regtype, own.conname)
    ELSE format('ALTER TABLE %s VALIDATE CONSTRAINT %I', own.conrelid::regclass, own.conname) END
FROM pg_constraint own
LEFT JOIN pg_class ON pg_class.oid = own.conrelid
LEFT JOIN pg_constraint parent ON parent.oid = own.conparentid
WHERE own.oid = ANY ($CONSTRAINTS::oid[]) AND own.contype IN ('c', 'f') AND (own.contypid <> 0 OR relkind = 'r')
    AND own.confrelid = coalesce(parent.confrelid, own.confrelid)
UNION ALL
-- Enabling a login trigger tells the database that it has one.
SELECT 0, format('ALTER EVENT TRIGGER %I ENABLE %s', evtname, CASE evtenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END)
FROM pg_event_trigger WHERE oid = ANY ($TRIGGERS::oid[]) AND evtenabled <> 'D'
