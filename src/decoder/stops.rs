//! The errors with which a pgoutput stream stops before its client would go wrong.

use walgate_core::error::Error;
use walgate_core::model::{TableName, Xid};
use walgate_core::user_text::quoted_bytes;

use super::migrations::{Unsent, What};

const REFRESH: &str = "On the subscriber, create the table if need be, and run ALTER SUBSCRIPTION ... REFRESH PUBLICATION.";
const MOST_LISTED: usize = 20;

/// The transaction at which a slot's stream stops.
#[derive(Clone, Copy)]
pub struct StopAt<'a> {
    pub slot: &'a str,
    pub xid: Xid,
}

impl StopAt<'_> {
    fn approve(self) -> String {
        format!("run here: SELECT walgate.approve('{}', {});", self.slot, self.xid)
    }

    pub fn unknown_table(self, table: &TableName) -> Error {
        let message = format!(
            "the subscription of slot \"{}\" does not have table {table}, and would drop its changes",
            self.slot
        );
        Error::refusal("55000", message, REFRESH)
    }

    pub fn unseen_refresh(self, table: &TableName) -> Error {
        let message = format!(
            "table {table} is newly published, and walgate cannot see whether the subscription of slot \"{}\" has it",
            self.slot
        );
        let hint = format!(
            "{REFRESH} Then {} With walgate in shared_preload_libraries, the refresh is enough.",
            self.approve()
        );
        Error::refusal("55000", message, &hint)
    }

    pub fn unpublished_table(self, table: &TableName, sees_refreshes: bool) -> Error {
        let message = format!(
            "table {table} is no longer published, so the subscription of slot \"{}\" may drop its changes",
            self.slot
        );
        let mut hint = format!(
            "On the subscriber, see that pg_subscription_rel has a row for the table, or insert one with the state 'r'. Then {}",
            self.approve()
        );
        if !sees_refreshes {
            hint += " With walgate in shared_preload_libraries, a refresh keeps such a table.";
        }
        Error::refusal("55000", message, &hint)
    }

    pub fn left_publication(self, table: &TableName) -> Error {
        let message = format!(
            "slot \"{}\" has changes to table {table} that are only in a publication that its subscription has left",
            self.slot
        );
        let hint = format!(
            "On the subscriber, run ALTER SUBSCRIPTION ... ADD PUBLICATION for the old one, and keep it until the delay has passed. \
             To do without these changes, {}",
            self.approve()
        );
        Error::refusal("55000", message, &hint)
    }

    pub fn gap(self) -> Error {
        let message = format!(
            "slot \"{}\" does not go on where its subscription had come to before a promotion",
            self.slot
        );
        let hint = format!(
            "Copy the subscriber's tables anew. If they have just the rows that they should, {}",
            self.approve()
        );
        Error::refusal("55000", message, &hint)
    }

    pub fn lost_key(self, table: &TableName) -> Error {
        let message = format!(
            "Debezium would give no key to the changes to table {table} in slot \"{}\", since the table or its key has been renamed or dropped",
            self.slot
        );
        let hint = format!(
            "Name the old table and key in the connector's message.key.columns. Then {}",
            self.approve()
        );
        Error::refusal("55000", message, &hint)
    }

    pub fn describe(self, all: &[Unsent]) -> String {
        let describe = |Unsent { table, what }: &Unsent| match what {
            What::Writes => format!("made table {table} unlogged"),
            What::Rows => format!("attached table {table} with its rows"),
            What::Values(name) => {
                format!("computed the values of column {} of table {table}", quoted_bytes(name))
            }
            What::Conversion(name) => {
                format!("converted the values of column {} of table {table}", quoted_bytes(name))
            }
            What::Column(name) => {
                format!("published column {} of table {table}", quoted_bytes(name))
            }
            What::Lapse => format!("published table {table} again"),
            What::FilteredRows => format!("changed the row filter of table {table}"),
        };
        let mut deeds = Vec::from_iter(all.iter().take(MOST_LISTED).map(describe));
        deeds.extend(all.get(MOST_LISTED).map(|_| format!("{} more", all.len() - MOST_LISTED)));
        format!(
            "the subscription of slot \"{}\" would come to differ, since transaction {} has {}",
            self.slot,
            self.xid,
            deeds.join(", ")
        )
    }

    pub fn migration(self, all: &[Unsent]) -> Error {
        let mut hint = String::new();
        if all
            .iter()
            .any(|it| matches!(it.what, What::Values(_) | What::Conversion(_) | What::Column(_)))
        {
            hint += "Alter the table on the subscriber too, and send the values as rows, with an UPDATE that sets the column to itself. ";
        }
        if all.iter().any(|it| it.what == What::Rows) {
            hint += "No refresh copies those rows, so load them into the subscriber's partition. ";
        }
        if all.iter().any(|it| matches!(it.what, What::FilteredRows | What::Lapse)) {
            hint += "No refresh copies what was not published before. If the subscriber lacks any of it, \
                     empty the table there, delete its row in pg_subscription_rel, and refresh. ";
        }
        if all.iter().any(|it| it.what == What::Writes) {
            hint += "Writes to an unlogged table are not sent, so copy it anew once it is logged again. ";
        }
        Error::refusal("55000", self.describe(all), &format!("{hint}To go on, {}", self.approve()))
    }
}
