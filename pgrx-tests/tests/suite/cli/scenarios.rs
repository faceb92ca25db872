//! Accidents amid a live load, each put right by at most three commands.
//!
//! Every table has a twin that gets the good writes in the same transactions, and no accident.

use walgate_tests::{Cluster, Session};

use super::job;
use crate::rescue::live::beside;

struct Shop {
    cluster: Cluster,
    db: Session,
    tables: Vec<&'static str>,
}

/// In `sql`, a `~` before a table's name stands for the table and then for its twin.
fn both(sql: &str) -> String {
    format!("{}; {}", sql.replace('~', ""), sql.replace('~', "model.twin_"))
}

impl Shop {
    fn new(tables: &[&'static str], ddl: &str) -> Self {
        let cluster =
            Cluster::with(&[("shared_preload_libraries", "walgate"), ("walgate.keep", "1 hour")]);
        let db = cluster.connect();
        db.exec(
            "CREATE SCHEMA model; CREATE EXTENSION walgate; CREATE ROLE app LOGIN SUPERUSER; CREATE SEQUENCE model.ticks;
             CREATE FUNCTION model.touch() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.updated_at = now(); RETURN new; END'",
        );
        db.wait_until("SELECT bool_and(protected) FROM walgate.protection");
        db.exec(&both(ddl));
        Self { cluster, db, tables: tables.into() }
    }

    /// Runs `f` while the role `app` repeats `write`, in which `tick` counts and `pick` is a random number.
    /// Then the tables must be as their twins are.
    fn under_load(&self, write: &str, f: impl FnOnce()) {
        let load = format!(
            "DO $$ DECLARE tick int = nextval('model.ticks'); pick int = random() * 1e6;
             BEGIN {}; EXCEPTION WHEN undefined_table THEN END $$; SELECT pg_sleep(0.003)",
            both(write)
        );
        beside(&self.cluster.as_user("app"), &load, || {
            self.let_load_run();
            f();
            self.let_load_run();
        });
        for table in &self.tables {
            let rows = |prefix| {
                self.db.column(&format!("SELECT t::text FROM {prefix}{table} t ORDER BY 1"))
            };
            let (rows, expected) = (rows(""), rows("model.twin_"));
            let difference = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
            assert_eq!((rows.len(), difference), (expected.len(), None), "{table}");
        }
    }

    fn let_load_run(&self) {
        let ticks = self.db.value("SELECT last_value FROM model.ticks");
        self.db.wait_until(&format!("SELECT last_value > {ticks} + 60 FROM model.ticks"));
    }

    /// Returns the moment before it.
    fn accident(&self, sql: &str) -> String {
        let before = self.db.value("SELECT clock_timestamp()");
        self.db.exec(sql);
        self.let_load_run();
        before
    }

    /// The xid at the top of `walgate log`.
    fn likeliest(&self, since: &str) -> String {
        self.cluster.walgate_json(&["log", "--since", since])["accidents"][0]["xid"].to_string()
    }

    #[track_caller]
    fn rescue(&self, arguments: &[&str]) {
        let done = self.cluster.walgate_json(&[&["rescue", "--yes"], arguments].concat());
        assert_eq!(done["outcome"], "rescued");
    }
}

#[test]
fn an_update_with_no_where_under_an_updated_at_trigger() {
    let shop = Shop::new(
        &["products"],
        "CREATE TABLE ~products (id int PRIMARY KEY, name text, price int, updated_at timestamptz DEFAULT now());
         CREATE TRIGGER touch BEFORE UPDATE ON ~products FOR EACH ROW EXECUTE FUNCTION model.touch();
         INSERT INTO ~products SELECT n, 'new', n FROM generate_series(1, 500) n",
    );
    let edit = "UPDATE ~products SET name = 'edit ' || tick, price = CASE tick % 3 WHEN 0 THEN tick ELSE price END
                WHERE id = pick % 500 + 1";
    shop.under_load(edit, || {
        let xid = shop.likeliest(&shop.accident("UPDATE products SET price = 0"));
        shop.cluster.walgate(&["rescue", &xid, "--yes"]).exits(4);
        shop.rescue(&[&xid, "--on-conflict", "merge"]);
    });
}

#[test]
fn a_counter_that_is_raised_while_orders_change_it() {
    let shop = Shop::new(
        &["stock"],
        "CREATE TABLE ~stock (id int PRIMARY KEY, allocated int); INSERT INTO ~stock SELECT n, n FROM generate_series(1, 200) n",
    );
    shop.under_load(
        "UPDATE ~stock SET allocated = allocated + tick % 7 - 2 WHERE id = pick % 20 + 1",
        || {
            let xid =
                shop.likeliest(&shop.accident("UPDATE stock SET allocated = allocated + 500"));
            shop.rescue(&[&xid, "--counters", "stock.allocated"]);
        },
    );
}

#[test]
fn usernames_and_natural_keys_that_have_been_taken_again() {
    let shop = Shop::new(
        &["users", "tags", "taggings"],
        "CREATE TABLE ~users (id int PRIMARY KEY, username text UNIQUE, logins int);
         CREATE TABLE ~tags (id serial PRIMARY KEY, slug text UNIQUE);
         CREATE TABLE ~taggings (tag int REFERENCES ~tags ON DELETE CASCADE, post int, PRIMARY KEY (tag, post));
         INSERT INTO ~users SELECT n, 'user' || n, 0 FROM generate_series(1, 300) n;
         INSERT INTO ~tags (slug) SELECT 'tag' || n FROM generate_series(1, 100) n;
         INSERT INTO ~taggings SELECT n % 100 + 1, n FROM generate_series(1, 300) n",
    );
    shop.under_load("UPDATE ~users SET logins = logins + 1 WHERE id = pick % 300 + 1", || {
        let since = shop.accident("UPDATE users SET username = 'anon' || id");
        // Whoever has registered a name keeps it.
        shop.db.exec("UPDATE model.twin_users SET username = 'anon' || id WHERE id <= 3");
        shop.db.exec(&both("INSERT INTO ~users SELECT 1000 + n, 'user' || n, 0 FROM generate_series(1, 3) n"));
        shop.rescue(&[&shop.likeliest(&since), "--on-conflict", "skip"]);

        let since = shop.accident("DELETE FROM tags");
        shop.db.exec("DELETE FROM model.twin_tags WHERE id <= 2");
        shop.db.exec(&both("INSERT INTO ~tags (slug) VALUES ('tag1'), ('tag2'); INSERT INTO ~taggings VALUES (101, 1)"));
        shop.rescue(&[&shop.likeliest(&since), "--on-conflict", "skip"]);
    });
}

#[test]
fn a_deploy_that_spoils_one_column_in_20_000_transactions() {
    let shop = Shop::new(
        &["users"],
        "CREATE TABLE ~users (id int PRIMARY KEY, email text UNIQUE, visits int);
         INSERT INTO ~users SELECT n, n || '@example.com', 0 FROM generate_series(1, 2000) n",
    );
    let good = "UPDATE ~users SET visits = visits + 1, email = CASE tick % 2 WHEN 0 THEN tick || '@new.example.com' ELSE email END
                WHERE id = pick % 2000 + 1";
    shop.under_load(good, || {
        let since = shop.accident("SELECT");
        // The same statements also do what they should.
        let write =
            "UPDATE users SET email = 'anon' || i, visits = visits + 1 WHERE id = i % 2000 + 1;
                     UPDATE model.twin_users SET visits = visits + 1 WHERE id = i % 2000 + 1";
        job(&shop.cluster, "shop", "1..20000", write);
        shop.let_load_run();
        let condition = "users: op = 'update' AND new.email LIKE 'anon%'";
        let choice =
            ["--columns", "users.email", "--condition", condition, "--on-conflict", "merge"];
        shop.rescue(&[&["--since", &since], &choice[..]].concat());
    });
}

#[test]
fn one_customer_goes_back_to_a_moment_by_an_address() {
    let shop = Shop::new(
        &["customers", "orders", "lines"],
        "CREATE TABLE ~customers (id int PRIMARY KEY, email text, points int);
         CREATE TABLE ~orders (id int PRIMARY KEY, customer_id int REFERENCES ~customers, total int);
         CREATE TABLE ~lines (order_id int REFERENCES ~orders ON DELETE CASCADE, item int, amount int);
         INSERT INTO ~customers SELECT n, 'c' || n || '@example.com', 0 FROM generate_series(1, 50) n;
         INSERT INTO ~orders SELECT n, n % 50 + 1, n FROM generate_series(1, 200) n;
         INSERT INTO ~lines SELECT n % 200 + 1, n, 1 FROM generate_series(1, 600) n",
    );
    let order = "UPDATE ~customers SET points = points + 1 WHERE id = pick % 40 + 1;
                 INSERT INTO ~orders VALUES (1000 + tick, pick % 40 + 1, 1); INSERT INTO ~lines VALUES (1000 + tick, 1, 1)";
    shop.under_load(order, || {
        let ten = shop
            .accident("UPDATE customers SET email = 'thief@example.com', points = 9 WHERE id = 42");
        shop.accident(
            "DELETE FROM orders WHERE id = 41; UPDATE lines SET amount = 7 WHERE order_id = 91",
        );
        // One transaction has both a write to keep and one to undo.
        let others = both("UPDATE ~orders SET total = 0 WHERE customer_id = 43");
        shop.accident(&format!(
            "INSERT INTO orders VALUES (900, 42, 5); INSERT INTO lines VALUES (900, 1, 5); {others}"
        ));

        let found =
            shop.cluster.walgate_json(&["log", "--since", &ten, "--grep", "c42@example.com"]);
        let id = &found["matches"][0]["key"]["id"];
        let then = format!("SELECT * FROM walgate.as_of(NULL::orders, '{ten}')");
        let orders =
            format!("SELECT id FROM (TABLE orders UNION ALL {then}) o WHERE customer_id = {id}");
        let condition = format!(
            "customers: old.id = {id}; orders: {id} IN (old.customer_id, new.customer_id);
             lines: coalesce(old.order_id, new.order_id) IN ({orders})"
        );
        shop.rescue(&["--since", &ten, "--condition", &condition]);
    });
}

const USERS: &str = "CREATE TABLE ~users (id int PRIMARY KEY, legacy text, logins int);
    CREATE TABLE ~posts (id serial PRIMARY KEY, author int REFERENCES ~users ON DELETE CASCADE);
    INSERT INTO ~users SELECT n, 'old', 0 FROM generate_series(1, 300) n;
    INSERT INTO ~posts (author) SELECT generate_series(1, 300)";

#[test]
fn a_wrong_delete_beside_an_intended_drop_of_a_column() {
    let choices = [
        ("users WHERE id > 100", ["--condition", "users, posts: op = 'delete'"]),
        ("posts", ["--tables", "posts"]),
    ];
    for (deleted, choice) in choices {
        let shop = Shop::new(&["users", "posts"], USERS);
        shop.under_load("UPDATE ~users SET logins = logins + 1 WHERE id = pick % 100 + 1", || {
            let migration = format!(
                "LOCK users; DELETE FROM {deleted}; {}",
                both("ALTER TABLE ~users DROP legacy")
            );
            let xid = shop.likeliest(&shop.accident(&migration));
            shop.rescue(&[&[&xid[..]], &choice[..]].concat());
        });
    }
}

#[test]
fn a_whole_reset() {
    let shop = Shop::new(&["users", "posts"], USERS);
    let login = "UPDATE ~users SET logins = logins + 1 WHERE id = pick % 300 + 1 AND EXISTS (SELECT FROM public.users WHERE id = 300)";
    shop.under_load(login, || {
        let since = shop.accident("DROP TABLE users, posts");
        let (create, _) = USERS.split_once("INSERT").unwrap();
        for step in create.split(';').chain(["INSERT INTO users VALUES (999, 'seed', 0)"]) {
            shop.db.exec(&step.replace('~', ""));
        }
        shop.let_load_run();
        shop.rescue(&[&shop.likeliest(&since), "--on-conflict", "cascade"]);
    });
}
