DROP FUNCTION IF EXISTS
    pg_temp.undo_choose_joins, pg_temp.undo_execute, pg_temp.undo_query, pg_temp.undo_columns, pg_temp.undo_planned,
    pg_temp.undo_compare, pg_temp.undo_covered, pg_temp.undo_lineage,
    pg_temp.undo_lock_all, pg_temp.undo_name, pg_temp.undo_lock, pg_temp.undo_describe, pg_temp.undo_parsed, pg_temp.undo_reroute,
    pg_temp.undo_names_objects, pg_temp.undo_match_copies, pg_temp.undo_find_by_key, pg_temp.undo_make_plan,
    pg_temp.undo_share_places, pg_temp.undo_join_halves, pg_temp.undo_resolve,
    pg_temp.undo_silence, pg_temp.undo_check_generated, pg_temp.undo_replace, pg_temp.undo_update, pg_temp.undo_write,
    pg_temp.undo_check_foreign_key, pg_temp.undo_check_deferrable, pg_temp.undo_check_constraints,
    pg_temp.undo_warn_of_unlogged, pg_temp.undo_printable, pg_temp.undo_prepare, pg_temp.undo_run
RESTRICT;
DROP TABLE IF EXISTS
    pg_temp.undo_caller, pg_temp.undo_tables, pg_temp.undo_attributes, pg_temp.undo_rows, pg_temp.undo_copies,
    pg_temp.undo_layout
RESTRICT;
