//! What the mesh writes for its own bookkeeping is no part of a table's past.

use super::{SHARED, link, nodes, settle};

#[test]
fn a_delete_that_arrives_for_a_missing_row_leaves_no_trace_in_the_past() {
    let [a, b] = nodes(&format!("{SHARED}; INSERT INTO t VALUES (1, 'x'), (2, 'y'), (3, 'z')"));
    link(&a, &b);
    let db = b.connect();
    db.create_slot("safety");
    db.exec("CHECKPOINT");
    db.exec("DELETE FROM t WHERE id < 3");
    let moment = db.value("SELECT clock_timestamp()");
    let past = format!("SELECT id FROM walgate.as_of('safety', NULL::t, '{moment}') ORDER BY id");
    let history = "SELECT concat(op, old, new) FROM walgate.history('safety', NULL::t)";
    for id in [1, 2] {
        // Settling ends with a checkpoint, so the second delete is the first write to its page.
        a.exec(&format!("DELETE FROM t WHERE id = {id}"));
        db.wait_until(&format!("SELECT count(*) = {id} FROM walgate_mesh.conflicts"));
        settle(&[&a, &b]);
        assert_eq!(db.column(&past), ["3"]);
        assert_eq!(db.column(history), ["delete(1,x)", "delete(2,y)"]);
    }
}
