//! Django and Alembic, from PyPI, wipe a shop and migrate it again while people sign up. The rescue
//! uses only what `walgate.log` and the errors say.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use walgate_tests::{Cluster, Dump, Report, Session, integrity, wait_until};

use crate::{Client, connected, in_checkout, installed};

const CUSTOMERS: usize = 2000;

/// The `application_name` of the tools.
const TOOL: &str = "deploy";

struct Application {
    customers: &'static str,
    addresses: &'static str,
    /// Inserts a customer for each row of `names (name)`.
    insert_customers: &'static str,
    /// Fills the other tables.
    fill: &'static str,
}

const DJANGO: Application = Application {
    customers: "auth_user",
    addresses: "shop_address",
    insert_customers: "
        INSERT INTO auth_user (username, password, first_name, last_name, email, is_superuser,
                               is_staff, is_active, date_joined, last_login)
        SELECT name, '!', '', '', '', false, false, true, now(), now() FROM names",
    fill: "
        INSERT INTO shop_product (name, price) SELECT 'product ' || n, n * 1.25 FROM generate_series(1, 20) n;
        INSERT INTO shop_order (address_id, parcels) SELECT id, 1 FROM shop_address;
        INSERT INTO shop_order_products (order_id, product_id) SELECT id, id % 20 + 1 FROM shop_order;
        INSERT INTO auth_group (name) VALUES ('packers');
        INSERT INTO auth_group_permissions (group_id, permission_id)
        SELECT 1, id FROM auth_permission WHERE codename LIKE '%order';
        INSERT INTO auth_user_groups (user_id, group_id) VALUES (1, 1), (2000, 1)",
};

const ALEMBIC: Application = Application {
    customers: "customer",
    addresses: "address",
    insert_customers: "INSERT INTO customer (username) SELECT name FROM names",
    fill: "UPDATE customer SET credit = id * 0.25;
           INSERT INTO orders (address_id, state) SELECT id, 'sent' FROM address",
};

impl Application {
    /// Gives each customer an address that bears their name, so that a wrong parent shows.
    fn sign_up(&self, names: &str) -> String {
        let Self { insert_customers, addresses, .. } = self;
        format!(
            "WITH names (name) AS ({names}), new AS ({insert_customers} RETURNING id, username)
             INSERT INTO {addresses} (customer_id, addressee) TABLE new RETURNING tableoid"
        )
    }
}

struct Shop {
    db: Session,
    cluster: Cluster,
    application: &'static Application,
    /// Each sign-up that has committed, with the OID of the table that took its address.
    sign_ups: Mutex<Vec<(String, String)>>,
}

/// The shop before the accident.
struct Before {
    dump: Dump,
    time: String,
    /// The OID of the table of addresses.
    addresses: String,
}

impl Shop {
    fn new(application: &'static Application) -> Self {
        let cluster = Cluster::with(&[
            ("wal_level", "replica"),
            ("shared_preload_libraries", "walgate"),
            ("walgate.keep", "1 day"),
        ]);
        let db = cluster.connect();
        db.exec(&format!("CREATE EXTENSION walgate; {}", integrity::INSTALL));
        db.wait_until("SELECT protected FROM walgate.protection WHERE database = 'postgres'");
        Self { db, cluster, application, sign_ups: Mutex::default() }
    }

    fn with_django() -> Self {
        let shop = Self::new(&DJANGO);
        let mut copy = Command::new("cp");
        Client::spawn(
            copy.arg("-r").arg(in_checkout("clients/django_shop")).arg(shop.cluster.dir()),
        )
        .finish();
        shop.django("makemigrations shop");
        shop.django("migrate");
        shop
    }

    fn django(&self, arguments: &str) {
        let mut command = self.tool("django-admin");
        command.env("PYTHONPATH", self.cluster.dir().join("django_shop"));
        command.env("DJANGO_SETTINGS_MODULE", "settings");
        Client::spawn(command.args(arguments.split(' '))).finish();
    }

    fn alembic(&self, arguments: &str) {
        let mut command = self.tool("alembic");
        command.arg("--config").arg(in_checkout("clients/alembic_shop/alembic.ini"));
        Client::spawn(command.args(arguments.split(' '))).finish();
    }

    fn tool(&self, name: &str) -> Command {
        let mut command = connected(installed("requirements-orms/bin").join(name), &self.cluster);
        command.env("PGAPPNAME", TOOL).env("PYTHONDONTWRITEBYTECODE", "1");
        command
    }

    fn fill(&self) -> Before {
        let names = format!("SELECT 'old ' || generate_series(1, {CUSTOMERS})");
        let addresses = self.db.column(&self.application.sign_up(&names)).remove(0);
        self.db.exec(self.application.fill);
        let time = self.db.value("SELECT clock_timestamp()");
        Before { dump: self.dump(), time, addresses }
    }

    /// Sign-ups move the sequences on, and would fail if one had gone back.
    fn dump(&self) -> Dump {
        Dump::of(&self.cluster).without_sequence_values()
    }

    /// Has people sign up while `work` runs. They fail while the tables are gone, and try again.
    fn under_load(&self, work: impl FnOnce()) {
        struct StopOnDrop<'a>(&'a AtomicBool);
        impl Drop for StopOnDrop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Ordering::Relaxed);
            }
        }
        let stop = AtomicBool::new(false);
        thread::scope(|threads| {
            let _stop = StopOnDrop(&stop);
            threads.spawn(|| self.sign_up_until(&stop));
            self.wait_for_sign_ups();
            work();
        });
    }

    fn sign_up_until(&self, stop: &AtomicBool) {
        let db = self.cluster.connect();
        // It gives way before a deadlock would be found, so that the tool is never the victim.
        db.exec("SET lock_timeout = '100ms'");
        while !stop.load(Ordering::Relaxed) {
            let name = format!("new {}", self.sign_ups.lock().unwrap().len());
            match db.try_rows(&self.application.sign_up(&format!("VALUES ('{name}')"))) {
                Ok(rows) => self.sign_ups.lock().unwrap().push((name, rows[0][0].clone().unwrap())),
                // A missing or locked table is to be expected, and a key that is taken is not.
                Err(error) => {
                    assert!(["42P01", "42703", "55P03"].contains(&&*error.code), "{error:?}")
                }
            }
            db.exec("SELECT pg_sleep(0.01)");
        }
    }

    fn wait_for_sign_ups(&self) {
        let count = || self.sign_ups.lock().unwrap().len();
        let goal = count() + 10;
        wait_until("people to sign up", || count() >= goal);
    }

    fn logged(&self, before: &Before, condition: &str) -> BTreeSet<u32> {
        let query = format!("SELECT xid FROM walgate.log('{}') WHERE {condition}", before.time);
        self.db.column(&query).iter().map(|xid| xid.parse().unwrap()).collect()
    }

    fn by_the_tool(&self, before: &Before) -> BTreeSet<u32> {
        self.logged(before, &format!("application_name = '{TOOL}'"))
    }

    fn rescue(&self, xids: &BTreeSet<u32>, on_conflict: &str) {
        self.db.exec(&rescue_call(xids, on_conflict));
    }

    fn refusal(&self, xids: &BTreeSet<u32>, on_conflict: &str) -> Report {
        let error = self.db.error(&rescue_call(xids, on_conflict));
        assert_eq!(error.code, "55000", "{error:?}");
        error
    }

    /// Those whose address went to the table that was there before the accident are all still here.
    fn assert_sign_ups_are_kept(&self, before: &Before) {
        let Application { customers, addresses, .. } = self.application;
        let join = format!("FROM {addresses} a FULL JOIN {customers} c ON c.id = customer_id");
        let strangers =
            format!("SELECT addressee {join} WHERE addressee IS DISTINCT FROM username");
        assert_eq!(self.db.column(&strangers), [""; 0]);
        let sign_ups = self.sign_ups.lock().unwrap();
        let kept = sign_ups.iter().filter(|(_, table)| *table == before.addresses);
        let found = self.db.column(&format!("SELECT username {join} WHERE username LIKE 'new %'"));
        assert_eq!(BTreeSet::from_iter(&found), kept.map(|(name, _)| name).collect());
    }

    fn assert_as_before_but_for_sign_ups(&self, before: &Before) {
        let Application { customers, addresses, .. } = self.application;
        integrity::check(&self.cluster).unwrap();
        self.db.exec(&format!(
            "DELETE FROM {addresses} WHERE addressee LIKE 'new %';
             DELETE FROM {customers} WHERE username LIKE 'new %'"
        ));
        before.dump.assert_same(&self.dump());
    }

    /// Wipes the shop and migrates it again, and then rescues it as the errors advise.
    fn reset_and_rescue(&self, reset: impl FnOnce()) {
        let before = self.fill();
        self.under_load(|| {
            reset();
            self.wait_for_sign_ups();
            let drops = self.logged(&before, "ddl = 'drop'");
            let hinted = array_in(&self.refusal(&drops, "overwrite").hint);
            let by_the_tool = self.by_the_tool(&before);
            assert!(hinted.len() > drops.len() && hinted.is_subset(&by_the_tool), "{hinted:?}");
            // The tool's own records of its migrations go back too. The new sign-ups are in the way.
            self.refusal(&by_the_tool, "fail");
            self.rescue(&by_the_tool, "overwrite");
            self.wait_for_sign_ups();
        });
        self.assert_sign_ups_are_kept(&before);
        self.assert_as_before_but_for_sign_ups(&before);
    }
}

fn rescue_call(xids: &BTreeSet<u32>, on_conflict: &str) -> String {
    format!("SELECT walgate.rescue(ARRAY{:?}, '{on_conflict}')", Vec::from_iter(xids))
}

fn array_in(hint: &str) -> BTreeSet<u32> {
    let list = hint.split(['{', '}']).nth(1).unwrap_or_else(|| panic!("no array in {hint:?}"));
    list.split(',').map(|xid| xid.parse().unwrap()).collect()
}

#[test]
fn django_migrate_zero_is_undone_under_load() {
    let shop = Shop::with_django();
    shop.reset_and_rescue(|| {
        shop.django("migrate contenttypes zero");
        shop.django("migrate");
    });
    shop.django("migrate --check");
}

#[test]
fn alembic_downgrade_base_is_undone_under_load() {
    let shop = Shop::new(&ALEMBIC);
    shop.alembic("upgrade head");
    shop.reset_and_rescue(|| {
        shop.alembic("downgrade base");
        shop.alembic("upgrade head");
    });
    shop.alembic("downgrade -1");
}

#[test]
fn after_django_flush_those_who_have_signed_up_since_keep_their_ids_and_get_no_old_address() {
    let shop = Shop::with_django();
    let before = shop.fill();
    shop.under_load(|| {
        shop.django("flush --no-input");
        shop.django("migrate");
        shop.wait_for_sign_ups();
        let by_the_tool = shop.by_the_tool(&before);
        shop.refusal(&by_the_tool, "fail");
        shop.rescue(&by_the_tool, "skip");
        shop.wait_for_sign_ups();
    });
    shop.assert_sign_ups_are_kept(&before);
    let ids = shop.db.value(&format!("SELECT count(*) FROM auth_user WHERE id <= {CUSTOMERS}"));
    assert_eq!(ids, CUSTOMERS.to_string());
    let misdirected = "SELECT count(*) FROM shop_order o JOIN shop_address a ON a.id = address_id
                       WHERE addressee <> 'old ' || o.id";
    assert_eq!(shop.db.value(misdirected), "0");
    integrity::check(&shop.cluster).unwrap();
}

#[test]
fn django_flush_is_undone_whole_with_the_sign_ups_that_came_after_it() {
    let shop = Shop::with_django();
    let before = shop.fill();
    shop.under_load(|| {
        shop.django("flush --no-input");
        shop.django("migrate");
        shop.wait_for_sign_ups();
    });
    shop.rescue(&shop.logged(&before, "true"), "fail");
    shop.under_load(|| {});
    shop.assert_as_before_but_for_sign_ups(&before);
}
