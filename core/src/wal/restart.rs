//! How far a slot's `restart_lsn` may advance while its reader needs old rows.
//!
//! An old row is certain to be in the WAL only from the redo point before its change. Decoding can start
//! again only at a *restart point*, where the server has saved a snapshot. So the slot stays at the last
//! restart point before the last redo point before the oldest change that is yet to be decoded.

use std::collections::VecDeque;

use crate::model::Lsn;

/// The points that a reader has passed, from the last of each kind that it needs.
#[derive(Default)]
pub struct Points {
    restarts: VecDeque<Lsn>,
    redos: VecDeque<Lsn>,
}

/// Either is `None` until the reader has passed such a point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Floor {
    pub redo: Option<Lsn>,
    pub restart: Option<Lsn>,
}

impl Points {
    pub fn add_restart(&mut self, lsn: Lsn) {
        add(&mut self.restarts, lsn);
    }

    pub fn add_redo(&mut self, lsn: Lsn) {
        add(&mut self.redos, lsn);
    }

    /// No change that is yet to be decoded comes before `oldest_change`. The WAL before `affordable` is
    /// given up, even if it has old rows.
    pub fn floor(&mut self, oldest_change: Lsn, affordable: Lsn) -> Floor {
        let redo = last_until(&mut self.redos, oldest_change);
        let limit = redo.unwrap_or_default().max(affordable.min(oldest_change));
        Floor { redo, restart: last_until(&mut self.restarts, limit) }
    }
}

fn add(points: &mut VecDeque<Lsn>, lsn: Lsn) {
    if points.back().copied().unwrap_or_default() < lsn {
        points.push_back(lsn);
    }
}

fn last_until(points: &mut VecDeque<Lsn>, limit: Lsn) -> Option<Lsn> {
    while points.get(1).is_some_and(|&next| next <= limit) {
        points.pop_front();
    }
    points.front().copied().filter(|&first| first <= limit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_is_the_restart_point_before_the_redo_point_before_the_oldest_change() {
        let mut points = Points::default();
        [10, 20, 30, 40, 50, 60].into_iter().for_each(|lsn| points.add_restart(Lsn(lsn)));
        [25, 45].into_iter().for_each(|lsn| points.add_redo(Lsn(lsn)));
        let mut floor = |oldest, affordable| {
            let Floor { redo, restart } = points.floor(Lsn(oldest), Lsn(affordable));
            [redo, restart].map(|it| it.map(|lsn| lsn.0))
        };
        assert_eq!(floor(24, 0), [None, None]);
        assert_eq!(floor(44, 0), [Some(25), Some(20)]);
        assert_eq!(floor(55, 0), [Some(45), Some(40)]);
        assert_eq!(floor(55, 99), [Some(45), Some(50)]);
    }
}
