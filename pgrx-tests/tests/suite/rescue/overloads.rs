//! An undo calls the functions and operators that a table was defined with, and never a closer
//! match that another role has added to the caller's `search_path` since.

use super::scene;

const OVERLOADS: &str = "
    GRANT ALL ON SCHEMA public TO other;
    SET ROLE other;
    CREATE FUNCTION cardinality(text[]) RETURNS int LANGUAGE plpgsql IMMUTABLE
        AS $$BEGIN RAISE 'an overloaded function ran as %', current_user; END$$;
    CREATE FUNCTION same(state, state) RETURNS bool LANGUAGE plpgsql IMMUTABLE
        AS $$BEGIN RAISE 'an overloaded operator ran as %', current_user; END$$;
    CREATE OPERATOR = (LEFTARG = state, RIGHTARG = state, FUNCTION = same);
    RESET ROLE";

/// Each definition is of a table `t` with `id`, `s` and `tags`. Its accidents are undone in both ways.
fn undo_beside_overloads(tables: &[&str]) {
    let (_cluster, scene) = scene("CREATE ROLE other");
    for table in tables {
        scene.set(&format!(
            "CREATE TYPE state AS ENUM ('open', 'done'); {table}; {OVERLOADS};
             INSERT INTO t (id, s, tags) VALUES (1, 'open', '{{a}}'), (2, 'done', '{{a,b}}')"
        ));
        let before = scene.rows();
        for accident in ["DELETE FROM t", "UPDATE t SET tags = '{}'"] {
            let moment = scene.now();
            scene.rescue(&[scene.db.transaction(accident)], "fail");
            assert_eq!(scene.rows(), before, "{table}: {accident}");
            scene.database.psql(scene.script(scene.db.transaction(accident)));
            assert_eq!(scene.rows(), before, "{table}: {accident}");
            let past = scene
                .db
                .column(&format!("SELECT r FROM {} r ORDER BY id", scene.as_of("t", &moment)));
            assert_eq!(past.join(" "), before, "{table}: {accident}");
        }
    }
}

#[test]
fn a_generated_column_and_a_check_keep_their_function() {
    undo_beside_overloads(&[
        "CREATE TABLE t (id int PRIMARY KEY, s state, tags text[] CHECK (cardinality(tags) < 9))",
        "CREATE TABLE t (id int PRIMARY KEY, s state, tags text[], n int GENERATED ALWAYS AS (cardinality(tags)) STORED)",
    ]);
}

#[test]
fn a_key_and_a_partition_bound_keep_their_operator() {
    undo_beside_overloads(&[
        "CREATE TABLE t (id int, s state PRIMARY KEY, tags text[])",
        "CREATE TABLE t (id int, s state, tags text[])",
        "CREATE TABLE t (id int, s state, tags text[], PRIMARY KEY (id, s)) PARTITION BY LIST (s);
         CREATE TABLE opened PARTITION OF t FOR VALUES IN ('open'); CREATE TABLE rest PARTITION OF t DEFAULT",
    ]);
}

#[test]
fn since_18_a_virtual_column_keeps_its_function() {
    undo_beside_overloads(&[
        "CREATE TABLE t (id int PRIMARY KEY, s state, tags text[], n int GENERATED ALWAYS AS (cardinality(tags)) VIRTUAL)",
    ]);
}
