//! A small rescue beside many pending transactions that each give another table a new file.

use walgate_tests::Cluster;

use super::{Comparison, protect, rehearsal, start, time_sql};
use crate::report::count;
use crate::settings::Settings;

const TRUNCATES: u32 = 800;

/// Returns the server, and an accident that has half of the truncates on either side.
fn build(truncates: u32) -> (Cluster, u32) {
    let cluster = start();
    cluster.exec("CREATE TABLE staging (id int); CREATE TABLE account (id int PRIMARY KEY); INSERT INTO account VALUES (1)");
    protect(&cluster);
    let half = format!(
        "DO $$BEGIN FOR i IN 1..{} LOOP TRUNCATE staging; INSERT INTO staging VALUES (i); COMMIT; END LOOP; END$$",
        truncates.div_ceil(2)
    );
    cluster.exec(&half);
    let xid = cluster.connect().transaction("DELETE FROM account");
    cluster.exec(&half);
    cluster.exec("SELECT walgate.tend()");
    (cluster, xid)
}

pub fn compare(settings: &Settings) -> Comparison {
    let truncates = settings.scaled(TRUNCATES);
    let few = build(truncates);
    let many = build(truncates * 10);
    let rescue = |(cluster, xid): &(Cluster, u32)| time_sql(cluster, &rehearsal(*xid));
    let name = format!("Rescue of one row, with {} pending `TRUNCATE`s", count(truncates * 10));
    let comparison = Comparison::new(&name, &format!("With {}", count(truncates)));
    comparison.interleave(settings.repeats, || rescue(&many), || rescue(&few))
}
