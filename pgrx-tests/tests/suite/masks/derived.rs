//! The copies that the catalog shows, which are masked with no question.

use super::{EXCLUDED, Masked, REPLACED, SECRET, UNLISTED, USERS};

const SLOTS: [&str; 3] = ["s", "excluded", "unlisted"];

fn with_each_mask(tables: &str) -> Masked {
    let masked = Masked::start(tables, &[REPLACED]);
    masked.add_slot("excluded", &[EXCLUDED]);
    masked.add_slot("unlisted", &[UNLISTED]);
    masked
}

#[test]
fn a_generated_column_is_left_out_even_once_its_expression_is_dropped() {
    let masked = with_each_mask(&format!(
        "{USERS}; ALTER TABLE users ADD login text GENERATED ALWAYS AS (lower(email)) STORED,
                                    ADD initial text GENERATED ALWAYS AS (left(name, 1)) STORED"
    ));
    for sql in [
        "INSERT INTO users VALUES (1, 'Ann', 'hush1')",
        "ALTER TABLE users ALTER login DROP EXPRESSION, REPLICA IDENTITY FULL",
        "UPDATE users SET name = 'Bo'",
    ] {
        masked.db.exec(sql);
        let sent = SLOTS.map(|slot| masked.poll(slot));
        assert_eq!(sent[0].contains("initial[text]"), !sql.starts_with("ALTER"));
    }
    assert!(!masked.db.column("SELECT walgate.snapshot('s', 'users')").concat().contains(SECRET));
    masked.configure(&[REPLACED, "format=json"]);
    masked.db.exec("CALL walgate.backfill('s', 'users')");
    assert!(masked.poll("s").contains(r#""email":"x5""#));
    assert_eq!(
        masked.exposure("public.users"),
        "id t clear, name t clear, email f replaced, initial t clear"
    );

    assert_eq!(masked.db.error("SELECT walgate.expose('s', '*.*')").code, "22023");
    masked.db.exec("SELECT walgate.expose('s', 'users.login'); UPDATE users SET name = 'Cy'");
    assert!(masked.poll_in_clear("s").contains(r#""email":"x5","login":"hush1""#));
    masked.db.exec("SELECT walgate.mask('s', 'users.login'); UPDATE users SET name = 'Di'");
    assert!(masked.poll("s").contains("Di"));
}

#[test]
fn a_foreign_key_takes_the_mask_of_what_it_references() {
    let masked = with_each_mask(&format!(
        "{USERS}; CREATE TABLE orders (n int, buyer text UNIQUE REFERENCES users (email));
         CREATE TABLE parcels (n int, receiver text REFERENCES orders (buyer)) PARTITION BY LIST (n);
         CREATE TABLE parcels_1 PARTITION OF parcels DEFAULT"
    ));
    masked.db.exec(
        "INSERT INTO users VALUES (1, 'Ann', 'hush1'); INSERT INTO orders VALUES (7, 'hush1');
         INSERT INTO parcels VALUES (8, 'hush1')",
    );
    masked.db.exec("ALTER TABLE orders DROP CONSTRAINT orders_buyer_fkey; INSERT INTO orders VALUES (9, 'hush22')");
    let sent = SLOTS.map(|slot| masked.poll(slot));
    for part in ["buyer[text]:'x5'", "receiver[text]:'x5'", "buyer[text]:'x6'"] {
        assert!(sent[0].contains(part), "{}", sent[0]);
    }
    assert!(sent.iter().all(|it| it.contains("n[integer]:9")));
}

#[test]
fn a_column_of_the_tables_row_type_and_a_materialized_view_are_left_out() {
    let masked = with_each_mask(&format!(
        "{USERS}; CREATE TYPE change AS (versions users[]); CREATE TABLE audit (n int, old users, all_of change);
         CREATE VIEW whole AS SELECT id, users::text AS line FROM users;
         CREATE MATERIALIZED VIEW lines AS TABLE whole; CREATE UNIQUE INDEX ON lines (id);
         CREATE MATERIALIZED VIEW counts AS SELECT n FROM audit WHERE false UNION SELECT 1;
         CREATE TABLE plain (m int); CREATE MATERIALIZED VIEW other AS TABLE plain; CREATE UNIQUE INDEX ON other (m)"
    ));
    masked.add_slot("no_table", &["exclude-tables=users", "include-rewrites"]);
    for sql in [
        "INSERT INTO users VALUES (1, 'Ann', 'hush1'); INSERT INTO plain VALUES (5)",
        "INSERT INTO audit SELECT 3, users, ROW(ARRAY[users])::change FROM users",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY lines",
        "REFRESH MATERIALIZED VIEW lines",
        "CREATE MATERIALIZED VIEW later AS SELECT lower(line) FROM lines",
        "REFRESH MATERIALIZED VIEW CONCURRENTLY other",
    ] {
        masked.db.exec(sql);
    }
    for slot in SLOTS.into_iter().chain(["no_table"]) {
        let sent = masked.poll(slot);
        assert!(
            sent.contains("audit: INSERT: n[integer]:3") && sent.contains("public.other"),
            "{sent}"
        );
    }
}

#[test]
fn a_table_that_is_loaded_and_then_attached_has_its_parents_masks() {
    let masked = with_each_mask(
        "CREATE TABLE users (id int, name text, email text) PARTITION BY LIST (id);
         CREATE TABLE staff (id int, email text) PARTITION BY LIST (id)",
    );
    masked.add_slot("no_table", &["exclude-tables=users"]);
    masked.db.exec(
        "CREATE TABLE part (email text, name text, id int); INSERT INTO part VALUES ('hush1', 'Ann', 1);
         ALTER TABLE users ATTACH PARTITION part DEFAULT;
         CREATE TABLE crew (LIKE staff); INSERT INTO crew VALUES (2, 'open');
         ALTER TABLE staff ATTACH PARTITION crew DEFAULT",
    );
    for slot in SLOTS.into_iter().chain(["no_table"]) {
        let sent = masked.poll(slot);
        assert!(
            sent.contains("'open'") && sent.contains("'Ann'") == (slot != "no_table"),
            "{slot}: {sent}"
        );
    }
}

#[test]
fn copies_are_followed_in_a_transaction_that_is_streamed_or_prepared() {
    let masked = Masked::start(
        &format!("{USERS}; CREATE TYPE pair AS (a int, b int); CREATE TABLE filler (line text)"),
        &[EXCLUDED, "stream-changes"],
    );
    masked.db.create_two_phase_slot("two", "walgate");
    masked.db.exec(
        "BEGIN; CREATE SCHEMA other;
         ALTER TABLE users ADD place pair, ADD login text GENERATED ALWAYS AS (lower(email)) STORED;
         INSERT INTO users VALUES (1, 'Ann', 'hush1');
         INSERT INTO filler SELECT repeat('x', 1000) FROM generate_series(1, 150); PREPARE TRANSACTION 'p'",
    );
    for sent in [masked.db.get("s", &[]).concat(), masked.db.get("two", &[EXCLUDED]).concat()] {
        assert!(
            !sent.contains(SECRET) && (sent.contains("streaming change") || sent.contains("Ann"))
        );
    }
}
