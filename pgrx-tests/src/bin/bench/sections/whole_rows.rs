//! What `whole-rows` costs, against no option and against wal2json on a twin under `REPLICA IDENTITY FULL`.

use super::Bench;
use crate::fixture::{Fixture, WORKLOADS};
use crate::measure::{Contest, Route, Series};
use crate::reader::{OUR_JSON, Reader, WAL2JSON_2};
use crate::report::{Table, details};

const WHOLE: Reader =
    Reader { name: "walgate-json-whole", options: &["format=json", "whole-rows=on"], ..OUR_JSON };

/// Gives every new table that identity.
const ALL_FULL: &str = "
    CREATE FUNCTION make_full() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL',
            (SELECT objid::regclass FROM pg_event_trigger_ddl_commands() WHERE object_type = 'table' LIMIT 1));
    END $$;
    CREATE EVENT TRIGGER make_full ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION make_full();";

const SMALL_UPDATES: &str = "
    DO $$ BEGIN FOR t IN 0..scaled(500) - 1 LOOP
      UPDATE document SET reads = reads + 1 WHERE id BETWEEN t * 20 + 1 AND t * 20 + 20;
      COMMIT;
    END LOOP; END $$;";

pub fn run(Bench { settings, .. }: &mut Bench) -> String {
    let headings = [
        "Workload",
        "Seconds",
        "Time, against no option",
        "Time, against wal2json under `FULL`",
        "WAL saved",
    ];
    let (mut table, mut all) = (Table::new(1, &headings), vec![]);
    for (name, then) in [("orders", ""), ("oltp", ""), ("documents", SMALL_UPDATES)] {
        let workload = WORKLOADS.iter().find(|it| it.name == name).unwrap().sql;
        let workload = workload.replace("body text)", "body text, reads int DEFAULT 0)") + then;
        let measure = |setup, readers: &[Reader<'static>]| {
            let fixture = Fixture::build(settings.scale, setup, &workload);
            let bytes = fixture.wal_megabytes();
            (Contest::new(fixture, readers).run(Route::Discarded, settings.repeats), bytes)
        };
        let (mut series, bytes) = measure("", &[OUR_JSON, WHOLE]);
        let peers = if WAL2JSON_2.is_installed() { vec![WAL2JSON_2] } else { vec![] };
        let (peers, twin_bytes) = measure(ALL_FULL, &peers);
        let ratio = |base: &Series| series[1].seconds().median() / base.seconds().median();
        let (cost, against_peer) = (ratio(&series[0]), peers.first().map(ratio));
        table.row(&[
            format!("`{name}`"),
            format!("{:.2}", series[1].seconds().median()),
            format!("{cost:.2}"),
            against_peer.map(|it| format!("{it:.2}")).unwrap_or_default(),
            format!("{:.0}%", 100.0 * (1.0 - bytes / twin_bytes)),
        ]);
        series.extend(peers);
        all.push((name, series));
    }
    table.finish() + &details(all.iter().map(|(name, series)| (*name, &series[..])))
}
