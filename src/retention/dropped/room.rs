//! Which kept files fit under `walgate.keep_size` and on their disks. The newest have the first claim.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use walgate_core::error::Result;
use walgate_core::model::Oid;
use walgate_core::retention::cap::{Bound, Footprint, share_of_disk};
use walgate_core::retention::dropped::Entry;
use walgate_core::retention::settings::parse_size;

use super::ledger;
use crate::pg::backend::{disk, worker};
use crate::pg::catalog::Catalog;
use crate::pg::slot::{Slot, settings, wal};
use crate::pg::storage::files;
use crate::retention::keep;
use crate::wal::{index_bytes, saved};

/// The default tablespace of each database.
pub type Defaults = BTreeMap<Oid, Oid>;

pub fn defaults(catalog: Catalog) -> Defaults {
    catalog.databases().iter().map(|it| (it.oid, it.tablespace)).collect()
}

type Device = u64;

#[derive(Default)]
struct Budget {
    allowed: u64,
    taken: u64,
    /// Once something has not fitted, nothing older does.
    is_spent: bool,
}

impl Budget {
    fn has_room_for(&mut self, bytes: u64) -> bool {
        self.is_spent |= self.taken + bytes > self.allowed;
        !self.is_spent
    }
}

/// What the slots with `keep` take of the WAL's disk.
#[derive(Clone, Copy, Default)]
pub struct WalBytes {
    segments: u64,
    index: u64,
}

impl WalBytes {
    pub fn now() -> Result<Self> {
        let kept = Slot::all()?.flatten().filter(keep::is_kept);
        let retained = kept.filter_map(|slot| slot.retained_bytes()).max().unwrap_or(0);
        Ok(Self { segments: retained + saved::bytes(), index: index_bytes() })
    }
}

pub struct Room {
    wal: WalBytes,
    wal_device: Option<Device>,
    /// By database and tablespace.
    devices: BTreeMap<(Oid, Oid), Option<Device>>,
    size: Budget,
    disks: BTreeMap<Device, Budget>,
    /// All the kept files on the WAL's disk.
    beside_wal: u64,
}

fn device(path: &Path) -> Option<Device> {
    fs::metadata(path).ok().map(|it| it.dev())
}

impl Room {
    pub fn new<'a>(
        entries: impl Iterator<Item = &'a Entry>,
        defaults: &Defaults,
        wal: WalBytes,
    ) -> Self {
        // An invalid value shows in `walgate.protection`.
        let keep_size = parse_size(&settings::keep_size()).unwrap_or_default();
        let (mut devices, mut found) = (BTreeMap::new(), BTreeMap::new());
        for (database, file) in entries.flat_map(|it| it.files.iter().map(|f| (it.database, f))) {
            let place = devices.entry((database, file.node.tablespace)).or_insert_with(|| {
                let tablespace = Some(file.node.tablespace).filter(|&it| it != 0);
                let folder =
                    files::folder(database, tablespace.or(defaults.get(&database).copied())?);
                let device = device(&folder)?;
                let free = disk::free_bytes(&folder.to_string_lossy()).unwrap_or(u64::MAX);
                found.entry(device).or_insert((free, 0));
                Some(device)
            });
            if let Some((_, kept)) = place.and_then(|device| found.get_mut(&device)) {
                *kept += file.bytes;
            }
        }
        let wal_device = device(Path::new("pg_wal"));
        let beside_wal = wal_device.and_then(|it| found.get(&it)).map_or(0, |(_, kept)| *kept);
        let disks = found.into_iter().map(|(device, (free, kept))| {
            let (of_wal, reserve) = match Some(device) == wal_device {
                true => (wal.segments + wal.index, wal::max_size()),
                false => (0, 0),
            };
            let room = free.saturating_add(kept + of_wal);
            let allowed = share_of_disk(room, keep_size.is_some(), reserve);
            (device, Budget { allowed, ..Budget::default() })
        });
        let size = Budget { allowed: keep_size.unwrap_or(u64::MAX), ..Budget::default() };
        Self { wal, wal_device, devices, size, disks: disks.collect(), beside_wal }
    }

    /// Takes the entries from the newest to the oldest. Each needs room for the WAL since it, too.
    pub fn admit(&mut self, entry: &Entry) -> Result<(), Bound> {
        if entry.bytes() == 0 {
            return Ok(());
        }
        // That counts even if the slot has let it go first, since the files are of no use without it.
        let since = wal::end().0.saturating_sub(entry.lsn.0);
        let of_wal = since + self.wal.index;
        if !self.size.has_room_for(entry.bytes() + of_wal) {
            return Err(Bound::KeepSize);
        }
        let mut shares = BTreeMap::<Device, u64>::new();
        for file in entry.files.iter().filter(|file| file.is_on_disk()) {
            if let Some(&Some(device)) = self.devices.get(&(entry.database, file.node.tablespace)) {
                *shares.entry(device).or_default() += file.bytes;
            }
        }
        for (&device, &bytes) in &shares {
            let beside = if Some(device) == self.wal_device { of_wal } else { 0 };
            if !self.disks.entry(device).or_default().has_room_for(bytes + beside) {
                return Err(Bound::Disk);
            }
        }
        self.size.taken += entry.bytes();
        for (device, bytes) in shares {
            self.disks.entry(device).or_default().taken += bytes;
        }
        Ok(())
    }

    /// Of the entries that have been admitted, and of the rest as leaving.
    pub fn footprint(&self) -> Footprint {
        let beside_wal =
            self.wal_device.and_then(|it| self.disks.get(&it)).map_or(0, |it| it.taken);
        Footprint { staying: self.size.taken, beside_wal, leaving: self.beside_wal - beside_wal }
    }
}

/// Whether a new entry of this database would fit, if all that is older made way for it.
pub fn admit_alone(catalog: Catalog, entry: &Entry) -> Result<Result<(), Bound>> {
    if entry.bytes() == 0 {
        return Ok(Ok(()));
    }
    let here = Defaults::from([(worker::this_database(), files::default_tablespace())]);
    // Most fit in what is free, and then nothing else has to be measured.
    match Room::new([entry].into_iter(), &here, WalBytes::default()).admit(entry) {
        Err(Bound::Disk) => {}
        verdict => return Ok(verdict),
    }
    let older = ledger::read(catalog, |_| true)?;
    let all = older.iter().map(|stored| &stored.entry).chain([entry]);
    Ok(Room::new(all, &defaults(catalog), WalBytes::now()?).admit(entry))
}
