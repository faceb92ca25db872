//! Looking ahead in the WAL for the transactions that a limit will hold.
//!
//! This goes by the raw WAL records, and knows nothing of filters. It judges each
//! commit with the gate's own limits and a copy of its window.

mod list;
mod open;

use serde::{Deserialize, Serialize};

pub use self::list::{Alert, Alerts, Listed};
pub use self::open::{Change, OpenTransactions, Target, Work};
use crate::limits::Window;
use crate::model::Lsn;
use crate::options::Setting;

/// All that one check leaves for the next.
#[derive(Default, Serialize, Deserialize)]
pub struct Lookahead {
    /// The limits that it has judged by.
    pub limits: Vec<Setting>,
    /// Where the next record starts.
    pub position: Lsn,
    pub open: OpenTransactions,
    pub window: Window,
    pub alerts: Alerts,
}

impl Lookahead {
    /// The pending WAL must be judged anew.
    pub fn start_again(&mut self, limits: Vec<Setting>) {
        let alerts = std::mem::take(&mut self.alerts).emptied();
        *self = Self { limits, alerts, ..Self::default() };
    }
}
