-- What a dump does not show. Each row is one text. With enable_seqscan off, these go through the indexes that amcheck cannot check.
SET enable_seqscan = off;
SELECT 'digest: ' || id || ' ' || coalesce(md5(body), '') FROM store.digest;
SELECT 'brin: ' || count(*) FROM purchase WHERE id < 0;
SELECT 'gin: ' || id FROM store.document WHERE to_tsvector('notes', note) @@ 'later | d7';
SELECT 'gist: ' || id FROM store.document WHERE tags OPERATOR(store.?) 'n';
SELECT 'exclusion: ' || id FROM store.booking WHERE during && span(0, 100);
SELECT 'spgist: ' || id FROM store.booking WHERE note > 'b';
SELECT 'hash: ' || id FROM keyless WHERE note IN ('later', 'k7');
SELECT 'bloom: ' || id FROM remark WHERE note IN ('later', 'r7');
SELECT 'view: ' || spending::text FROM spending;
SELECT 'routines: ' || store.answer() || ' ' || store.count_remarks() || ' ' || md5(long_body());
