//! How much the slots with `keep` may retain.

use serde::{Deserialize, Serialize};

/// What sets the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Bound {
    KeepSize,
    Disk,
    SlotSize,
}

impl Bound {
    pub fn name(self) -> &'static str {
        match self {
            Self::KeepSize => "walgate.keep_size",
            Self::Disk => "the room on the disk",
            Self::SlotSize => "max_slot_wal_keep_size",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::KeepSize => "Raise walgate.keep_size, keep less, or end any long transaction.",
            Self::Disk => {
                "Make room on the disk, set a larger walgate.keep_size, keep less, or end any long transaction."
            }
            Self::SlotSize => {
                "Raise max_slot_wal_keep_size, keep less, or end any long transaction."
            }
        }
    }
}

/// The bytes of the dropped files that are kept.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    pub staying: u64,
    /// Those of them that share a disk with the WAL.
    pub beside_wal: u64,
    /// What is about to be freed on that disk.
    pub leaving: u64,
}

/// How much walgate may take of a disk's `room`, which is what is free and what walgate has already.
pub fn share_of_disk(room: u64, has_keep_size: bool, max_wal_size: u64) -> u64 {
    // WAL that is let go stays until a checkpoint, so even a given size leaves the server a reserve.
    let reserve = (room / 10).max(max_wal_size).min(room / 2);
    if has_keep_size { room - reserve } else { room / 2 }
}

/// All in bytes.
pub struct Sizes {
    /// `None` for `auto`.
    pub keep_size: Option<u64>,
    pub free: u64,
    /// The WAL that the slots retain now, and walgate's other files.
    pub wal: u64,
    pub files: u64,
    pub dropped: Footprint,
    pub max_wal_size: u64,
    pub max_slot_wal_keep_size: Option<u64>,
    /// What a standby has received but not replayed. It counts against `max_slot_wal_keep_size`.
    pub unreplayed: u64,
}

impl Sizes {
    /// The most WAL that may be retained.
    pub fn allowance(&self) -> (u64, Bound) {
        let Footprint { staying, beside_wal, leaving } = self.dropped;
        let room = self.free.saturating_add(self.wal + self.files + beside_wal + leaving);
        let share = share_of_disk(room, self.keep_size.is_some(), self.max_wal_size);
        let on_disk = share.saturating_sub(beside_wal);
        let (total, bound) = match self.keep_size.map(|size| size.saturating_sub(staying)) {
            Some(size) if size <= on_disk => (size, Bound::KeepSize),
            _ => (on_disk, Bound::Disk),
        };
        let wal = total.saturating_sub(self.files);
        // The margin is for the WAL that is written before the worker looks again.
        let most = self.max_slot_wal_keep_size.map(|most| most - (most / 2).min(1 << 30));
        match most.map(|most| most.saturating_sub(self.unreplayed)) {
            Some(most) if most < wal => (most, Bound::SlotSize),
            _ => (wal, bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_bound_counts() {
        let allowance = |keep_size, max_slot_wal_keep_size| {
            let (free, wal, files, max_wal_size) = (700, 290, 10, 200);
            Sizes {
                keep_size,
                free,
                wal,
                files,
                dropped: Footprint::default(),
                max_wal_size,
                max_slot_wal_keep_size,
                unreplayed: 0,
            }
            .allowance()
        };
        assert_eq!(allowance(None, None), (490, Bound::Disk));
        assert_eq!(allowance(Some(600), None), (590, Bound::KeepSize));
        assert_eq!(allowance(Some(5000), None), (790, Bound::Disk));
        assert_eq!(allowance(Some(5), Some(100)), (0, Bound::KeepSize));
        assert_eq!(allowance(None, Some(100)), (50, Bound::SlotSize));
    }

    #[test]
    fn dropped_files_count_against_the_size_and_against_their_own_disk() {
        let allowance = |keep_size| {
            Sizes {
                keep_size,
                free: 700,
                wal: 100,
                files: 0,
                dropped: Footprint { staying: 400, beside_wal: 150, leaving: 50 },
                max_wal_size: 200,
                max_slot_wal_keep_size: None,
                unreplayed: 0,
            }
            .allowance()
        };
        assert_eq!(allowance(None), (350, Bound::Disk));
        assert_eq!(allowance(Some(600)), (200, Bound::KeepSize));
    }
}
