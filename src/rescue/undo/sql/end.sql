DROP FUNCTION IF EXISTS
    pg_temp.undo_choose_joins, pg_temp.undo_search_path, pg_temp.undo_execute, pg_temp.undo_query,
    pg_temp.undo_columns, pg_temp.undo_image, pg_temp.undo_planned, pg_temp.undo_compare, pg_temp.undo_covered,
    pg_temp.undo_moved_on, pg_temp.undo_net_effect, pg_temp.undo_make_plan, pg_temp.undo_check_copies,
    pg_temp.undo_silence, pg_temp.undo_write,
    pg_temp.undo_check_foreign_key, pg_temp.undo_check_deferrable, pg_temp.undo_check_constraints,
    pg_temp.undo_lock, pg_temp.undo_printable, pg_temp.undo_run
RESTRICT;
COMMIT;
