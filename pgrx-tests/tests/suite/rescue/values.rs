//! Every value comes back with the bytes that it had.

use super::{large, scene};
use crate::undo::Scene;

impl Scene {
    /// Undoes each accident on table `t` by both routes, and compares bytes with a copy.
    #[track_caller]
    pub fn restores_bytes(&self, accidents: &[&str]) {
        self.db.exec("CREATE UNLOGGED TABLE copy AS TABLE t");
        let alike =
            "SELECT count(*) = (SELECT count(*) FROM copy) AND count(*) = (SELECT count(*) FROM t)
                     FROM t JOIN copy ON record_image_eq(ROW(t.*), ROW(copy.*))";
        for accident in accidents {
            self.rescue(&[self.db.transaction(accident)], "fail");
            assert_eq!(self.db.value(alike), "t", "{accident}");
            self.undoes(accident);
            assert_eq!(self.db.value(alike), "t", "{accident}");
        }
    }
}

#[test]
fn a_value_whose_text_is_not_exact_comes_back_as_it_was_stored() {
    let (_cluster, scene) = scene("");
    for key in ["PRIMARY KEY", ""] {
        scene.set(&format!(
            r#"CREATE DOMAIN small AS int CHECK (VALUE < 9); CREATE TYPE pair AS (a int, b text);
               CREATE TABLE t (id int {key}, n int, q tsquery, x xml, f float8, p regproc, d small[], c pair, m money);
               INSERT INTO t VALUES (1, 0, 'a <-> (b <-> c)', '<?xml version="1.0"?><a/>', -(float8 'NaN'), 'int4eq'::regproc, '{{1}}', '(1,a)', 1.5),
                   (2, 0, 'a & (b & c)', E'\n<b/>', '-0', 'abs(int)'::regprocedure::oid, NULL, NULL, NULL);
               ALTER TYPE pair ADD ATTRIBUTE later int"#
        ));
        let clear = "UPDATE t SET q = NULL, x = NULL, f = 1, p = NULL, d = NULL, c = NULL, m = 0";
        scene.restores_bytes(&[
            "UPDATE t SET n = 1",
            "DELETE FROM t",
            clear,
            "INSERT INTO t SELECT id + 2, n, q, x FROM t",
        ]);
    }
}

#[test]
fn since_15_stored_bytes_are_taken_from_no_one_but_a_superuser() {
    let (_cluster, scene) = scene(
        "CREATE ROLE dba LOGIN; CREATE TABLE t (q tsquery); GRANT ALL ON t TO dba;
         GRANT SET ON PARAMETER session_replication_role TO dba;
         INSERT INTO t VALUES ('a & (b & c)')",
    );
    let before = scene.contents();
    let script = scene.script(scene.db.transaction("DELETE FROM t"));
    assert!(script.contains("\"stored\""), "{script}");
    let refusal = scene.database.as_user("dba").error(&script);
    assert_eq!(refusal.code, "42501");
    assert!(refusal.message.contains("stored bytes"), "{refusal:?}");
    scene.database.psql(&script);
    assert_eq!(scene.contents(), before);
}

#[test]
fn rows_are_written_under_the_callers_time_zone() {
    let (_cluster, scene) = scene("");
    scene
        .db
        .exec("SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'");
    scene.set(
        "CREATE FUNCTION day_of(timestamptz) RETURNS date IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1::date; END';
         CREATE TABLE t (at timestamptz, day date CHECK (at::date = day));
         CREATE TABLE u (id int PRIMARY KEY, at timestamptz, day date GENERATED ALWAYS AS (day_of(at)) STORED);
         CREATE INDEX ON u (day_of(at));
         INSERT INTO t VALUES ('2027-01-02 03:00', '2027-01-02'); INSERT INTO u VALUES (1, '2027-01-02 03:00')",
    );
    scene.undoes("DELETE FROM t; DELETE FROM u");
    scene.db.exec("SET enable_seqscan = off");
    assert_eq!(scene.db.value("SELECT day FROM u WHERE day_of(at) = '2027-01-02'"), "2027-01-02");

    let xid = scene.db.transaction("DELETE FROM u");
    scene.db.exec("SET TimeZone = 'UTC'");
    assert!(scene.rescue_error(&[xid], "fail").hint.contains("TimeZone"));
}

#[test]
fn an_update_of_a_small_column_neither_reads_nor_rewrites_a_toasted_one() {
    let (_cluster, scene) = scene(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, big text); INSERT INTO t SELECT n, n, {} FROM generate_series(1, 50) n",
        large("n")
    ));
    let chunks = format!(
        "SELECT sum(chunk_id::int8) FROM {}",
        scene.db.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 't'")
    );
    let (before, xid) = (scene.db.value(&chunks), scene.db.transaction("UPDATE t SET n = 0"));
    assert!(!scene.script(xid).contains(&scene.db.value("SELECT left(big, 40) FROM t LIMIT 1")));
    scene.rescue(&[xid], "fail");
    assert_eq!(scene.db.value(&chunks), before);
}
