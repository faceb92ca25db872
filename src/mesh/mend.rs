//! The functions that `walgate_mesh.mend`, which is written in SQL, needs from the library.

use std::rc::Rc;

use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, COPIED, Hop, WriteVersion};
use walgate_core::model::Lsn;
use walgate_core::note::Note;
use walgate_core::user_text;

use super::last::{Last, LastWrites};
use super::tombstones::Tombstones;
use super::versions::Provenance;
use super::{saved, transaction};
use crate::pg::backend::{self, node, note, time};
use crate::pg::call::{Call, Field};
use crate::pg::datum::relation::Relation;
use crate::pg::mesh::key::{self, Key, PrimaryKey};
use crate::pg::mesh::{as_owner, commit};

/// The replication origin of a mend's writes.
const ORIGIN: &std::ffi::CStr = c"walgate_mend";

/// Lasts for a statement.
#[derive(Default)]
struct Cache {
    key: Option<Rc<PrimaryKey>>,
    last_writes: LastWrites,
}

/// `as_owner(table, input, statement, reads_only)`.
pub fn as_owner(call: &Call) -> Result<()> {
    let sql = |index, name| call.text(index, name).map(|it| user_text::to_bytes(&it));
    let (input, statement) = (sql(1, "input")?, sql(2, "statement")?);
    let reads_only = call.text(3, "reads_only")? == "t";
    let table = call.table(0, "table")?;
    as_owner::run(call.catalog(), table, [&input, &statement], reads_only, &call.rows()?)
}

/// `version_of(table, writer, key...)`. `writer` is the `xmin` of the key's row, or null if it has none.
pub fn version_of(call: &Call) -> Result<()> {
    let catalog = call.catalog();
    if !as_owner::is_owner(catalog, call.table(0, "table")?) && !as_owner::may_replicate(catalog) {
        return Err(Error::NoReplicationPrivilege);
    }
    let writer = call.is_given(1).then(|| call.text(1, "writer")).transpose()?;
    let writer = writer.map(|it| it.parse().or(Err(Error::MismatchedDeclaration))).transpose()?;
    let last = with_key(call, 2, |relation, key, last_writes| match writer {
        Some(writer) => last_writes.of_row(relation, writer, COPIED, || Ok(key)),
        None => last_writes.of_missing_row(catalog, &Tombstones::open_for_reading(catalog)?, &key),
    })?;
    let version = match last {
        Last::Own => WriteVersion { node: node::name()?, lsn: Lsn(0), time: time::now() },
        Last::Other(version) | Last::Saved(version) if version.time != COPIED => version,
        _ => WriteVersion::unknown(COPIED),
    };
    let node = user_text::to_bytes(&version.node);
    call.rows()?.push(&[Field::Bytes(&node), Field::Lsn(version.lsn), Field::Time(version.time)])
}

/// `save_version(table, node, lsn, time, is_deleted, key...)`, before the key's row is written.
pub fn save_version(call: &Call) -> Result<()> {
    let catalog = call.catalog();
    let is_mending = transaction::with(|current| current.is_mend)
        && as_owner::is_owner(catalog, call.table(0, "table")?);
    if !is_mending && !catalog.is_superuser() {
        return Err(Error::Denied("to save a version outside a mend".into()));
    }
    let version = WriteVersion {
        node: call.text(1, "node")?,
        lsn: lsn_argument(call, 2)?,
        time: call.timestamp(3, "commit_time")?,
    };
    let is_deleted = call.text(4, "is_deleted")? == "t";
    transaction::wait_for_clock(version.time, &version.node)?;
    with_key(call, 5, |relation, key, _| {
        let table = relation.oid();
        // A node that only reads a shared table still relays its changes as those of one.
        if !relation.has_trigger(mesh::SHARED_TRIGGER)
            && transaction::with(|current| current.is_mend && !current.noted.contains(&table))
        {
            note::write(&Note::Shared(table));
            transaction::with(|current| current.noted.push(table));
        }
        if is_deleted {
            Tombstones::open(catalog)?.add(&key)?;
        }
        saved::save(catalog, &key, &version)
    })
}

/// `begin_mend(peer, lsn)`. The transaction's rows are then a copy of the peer's at that position, and
/// no writes: they do not travel back to it, and replace no row further on.
pub fn begin_mend(call: &Call) -> Result<()> {
    let hop = Hop { node: call.text(0, "peer")?, lsn: lsn_argument(call, 1)?, time: COPIED };
    if backend::transaction::own_xid().is_some() || commit::session_origin().0 != 0 {
        return Err(Error::mesh(
            "a mend needs a transaction of its own, in a session with no replication origin".into(),
            None,
            "Call walgate_mesh.mend on a new connection.",
        ));
    }
    transaction::with(|current| current.is_mend = true);
    commit::borrow_origin(call.catalog(), ORIGIN);
    let provenance = Provenance {
        node: hop.node.clone(),
        lsn: hop.lsn,
        time: Some(COPIED),
        path: Some(vec![hop]),
    };
    provenance.store(call.catalog(), backend::transaction::assign_ids().1)?;
    transaction::with(|current| current.provenance = Some(provenance));
    Ok(())
}

/// Runs `f` on the table of the first argument, and on the key that the arguments from `first_part` on make.
fn with_key<R>(
    call: &Call,
    first_part: usize,
    f: impl FnOnce(Relation, Key, &mut LastWrites) -> Result<R>,
) -> Result<R> {
    key::with_table(call.catalog(), call.table(0, "table")?, |relation| {
        call.with_cache(|Cache { key, last_writes }| {
            let known = key.take().filter(|it| it.is_of(relation.oid()));
            let key = key.insert(known.map_or_else(|| PrimaryKey::of(relation), Ok)?);
            f(relation, key.in_arguments(call, first_part)?, last_writes)
        })
    })
}

fn lsn_argument(call: &Call, index: usize) -> Result<Lsn> {
    let text = call.text(index, "lsn")?;
    let half = |it| u64::from_str_radix(it, 16).ok();
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.map(Lsn).ok_or(Error::MismatchedDeclaration)
}
