//! Undo under any replica identity: `rescue`, `history`, `as_of` and the option `keep`.

mod agreement;
mod choices;
mod conflicts;
mod consumers;
mod ddl;
mod detours;
mod eras;
mod exactness;
mod generated;
mod history;
mod index;
mod keep;
pub mod live;
mod losses;
mod migrations;
mod overloads;
mod parents;
mod partitions;
mod previews;
mod property;
mod refills;
mod resources;
mod sequels;
mod sessions;
mod truncates;
mod values;
mod wal;

use walgate_tests::{Cluster, Report};

use crate::undo::Scene;

/// An expression for a text that is TOASTed as it is, and differs with `seed`.
fn large(seed: &str) -> String {
    format!(
        "(SELECT string_agg(md5(({seed})::text || piece), '') FROM generate_series(1, 150) piece)"
    )
}

fn scene_with(settings: &[(&str, &str)], ddl: &str) -> (Cluster, Scene) {
    let cluster = Cluster::with(settings);
    let scene = Scene::new(&cluster);
    scene.set(ddl);
    (cluster, scene)
}

fn scene(ddl: &str) -> (Cluster, Scene) {
    scene_with(&[], ddl)
}

/// On a server that keeps dropped files.
pub fn protected_scene(ddl: &str) -> (Cluster, Scene) {
    let settings = [("shared_preload_libraries", "walgate"), ("walgate.keep", "1 hour")];
    let (cluster, scene) = scene_with(&settings, ddl);
    scene.db.wait_until("SELECT bool_and(protected) FROM walgate.protection");
    scene.db.exec("CHECKPOINT");
    (cluster, scene)
}

impl Scene {
    fn rescue_call(&self, xids: &[u32], on_conflict: &str) -> String {
        format!("SELECT * FROM walgate.rescue('{}', ARRAY{xids:?}, '{on_conflict}')", self.slot)
    }

    /// Returns `table|inserted|updated|deleted|conflicts` for each table.
    #[track_caller]
    pub fn rescue(&self, xids: &[u32], on_conflict: &str) -> Vec<String> {
        let rows = self.db.rows(&self.rescue_call(xids, on_conflict));
        rows.iter().map(|row| row.join("|").replace("public.", "")).collect()
    }

    /// Checks that nothing has changed.
    #[track_caller]
    fn rescue_error(&self, xids: &[u32], on_conflict: &str) -> Report {
        let (before, error) =
            (self.contents(), self.db.error(&self.rescue_call(xids, on_conflict)));
        assert!(self.contents() == before, "{error:?}");
        error
    }

    /// `function` is given the transactions, and then `arguments`.
    fn choice_call(function: &str, xids: &[u32], arguments: &str) -> String {
        let comma = if arguments.is_empty() { "" } else { ", " };
        format!("walgate.{function}(ARRAY{xids:?}{comma}{arguments})")
    }

    /// As [`Self::rescue`], with any arguments and no slot.
    #[track_caller]
    fn choose(&self, xids: &[u32], arguments: &str) -> Vec<String> {
        let rows = self
            .db
            .rows(&format!("SELECT * FROM {}", Self::choice_call("rescue", xids, arguments)));
        rows.iter().map(|row| row.join("|").replace("public.", "")).collect()
    }

    /// Checks that nothing has changed.
    #[track_caller]
    fn choice_error(&self, xids: &[u32], arguments: &str) -> Report {
        let before = self.contents();
        let error = self
            .db
            .error(&format!("SELECT * FROM {}", Self::choice_call("rescue", xids, arguments)));
        assert!(self.contents() == before, "{error:?}");
        error
    }

    /// Returns these columns of each row, between bars and with no quotes.
    #[track_caller]
    fn preview(&self, columns: &str, xids: &[u32], arguments: &str) -> Vec<String> {
        let call = Self::choice_call("preview", xids, arguments);
        let rows = self.db.column(&format!("SELECT concat_ws('|', {columns}) FROM {call}"));
        rows.iter().map(|row| row.replace("public.", "").replace('"', "")).collect()
    }

    /// The rows of all tables, between spaces.
    fn rows(&self) -> String {
        self.contents().iter().flat_map(|table| &table[1..]).cloned().collect::<Vec<_>>().join(" ")
    }

    fn now(&self) -> String {
        self.db.value("SELECT clock_timestamp()")
    }

    fn as_of(&self, table: &str, moment: &str) -> String {
        format!("walgate.as_of('{}', NULL::{table}, '{moment}')", self.slot)
    }

    fn warnings(&self) -> Vec<Report> {
        self.db.notices().into_iter().filter(|notice| notice.severity == "WARNING").collect()
    }
}
