//! Writes to the WAL who made a transaction, in marks that no output plugin is sent.

mod session;
mod statements;
mod transactions;

use super::backend::setting;

/// For `_PG_init`. A process can have two copies of the library, and the first has the hooks.
pub fn install() {
    if !setting::is_defined(statements::SETTING) {
        statements::install();
        transactions::install();
    }
}
