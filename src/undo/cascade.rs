//! Adds the later transactions that conflict with an undo, and those that conflict with them.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;
use walgate_core::error::Result;
use walgate_core::model::{Oid, Timestamp, Xid};
use walgate_core::scratch::{Digest, DigestMap};

use super::decide::{Depth, Obstacle, Sign, Verdicts};
use super::foresight::Foresight;
use super::plan::Plan;
use super::request::Request;
use crate::past::{self, Hasher, Row, Values, scratch, unless_lost};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::snapshot::Snapshot;
use crate::pg::datum::printer::Printer;

/// Goes by the tables as they are now, whatever is written while it runs.
pub fn widen_as_of(snapshot: &Snapshot, request: &mut Request) -> Result<()> {
    while request.cascades && round(snapshot.clone(), request, |_| Ok(()))? {}
    Ok(())
}

/// `lock` keeps a plan's writers out. The last round starts with all of its tables locked.
pub fn widen_locked(
    catalog: Catalog,
    request: &mut Request,
    lock: impl Fn(&Plan) -> Result<()>,
) -> Result<()> {
    let mut locked = BTreeSet::new();
    while request.cascades {
        let count = locked.len();
        let has_grown = round(Snapshot::take(catalog), request, |plan| {
            locked.extend(plan.tables.iter().map(|it| it.schema.oid));
            lock(plan)
        })?;
        if !has_grown && locked.len() == count {
            break;
        }
    }
    Ok(())
}

/// Returns whether it has added a transaction.
fn round(
    snapshot: Snapshot,
    request: &mut Request,
    lock: impl FnOnce(&Plan) -> Result<()>,
) -> Result<bool> {
    let mut foresight = Foresight::of(snapshot.clone(), request)?;
    lock(&foresight.planned.plan)?;
    // The caller's own transaction has the xid 0, and cannot be undone.
    let is_new = |xid: &Xid| *xid != 0 && !request.xids.contains(xid) && snapshot.has_ended(*xid);
    let mut found = Vec::from_iter(foresight.rivals().into_iter().filter(is_new));
    if found.is_empty() {
        let mut verdicts = foresight.decide(Depth::Causes)?;
        let since = foresight.planned.first_time;
        found.extend(culprits(snapshot.catalog, &mut verdicts, since, is_new)?);
    }
    request.xids.extend(&found);
    Ok(!found.is_empty())
}

/// Some columns of a table, by their names, and how values in them are in the way.
type Watch = (Oid, Vec<Vec<u8>>, Sign);

fn digest(watch: usize, texts: &[Vec<u8>]) -> Digest {
    let mut hasher = Hasher::new(watch as Oid);
    texts.iter().for_each(|text| hasher.add_bytes(Some(text)));
    hasher.finish()
}

/// The last of the transactions that `count` to have given a row the values of an obstacle, or to have
/// taken them from it. For values to which several rows may refer, all such transactions.
fn culprits(
    catalog: Catalog,
    verdicts: &mut Verdicts,
    since: Timestamp,
    counts: impl Fn(&Xid) -> bool,
) -> Result<BTreeSet<Xid>> {
    let mut watches = BTreeMap::<Watch, usize>::new();
    let mut last = DigestMap::<i64>::new(|| scratch(catalog));
    let mut cursor = verdicts.obstacles.cursor();
    while let Some(Obstacle { table, columns, values, sign }) = cursor.next(&mut verdicts.lists)? {
        let next = watches.len();
        let watch = *watches.entry((table, columns, sign)).or_insert(next);
        last.with(digest(watch, &values), |_| ())?;
    }
    let mut found = BTreeSet::new();
    if watches.is_empty() {
        return Ok(found);
    }
    let names = Vec::from_iter(watches.keys().filter_map(|it| catalog.table_name(it.0)));
    let past = past::of_tables(catalog, Some(Timestamp(since.0 - 1)), |name| names.contains(name))?;
    let watches_of = |table: &past::TableHistory| {
        let family = catalog.with_ancestors(table.schema.oid);
        let own = watches.iter().filter(|((oid, ..), _)| family.contains(oid));
        Vec::from_iter(own.filter_map(|((_, columns, sign), &watch)| {
            let positions = columns.iter().map(|name| table.schema.position_of(name));
            Some((watch, *sign, positions.collect::<Option<Vec<_>>>()?))
        }))
    };
    let by_table = Vec::from_iter(past.tables.iter().map(watches_of));
    let mut printers = FxHashMap::default();
    let mut texts = |values: &mut Values, row: &Row, positions: &[usize]| {
        let text = |&at: &usize| {
            let Some(value) = values.get(row, at)? else { return Ok(vec![]) };
            let ty = row.table.schema.columns[at].ty.oid;
            printers.entry(ty).or_insert_with(|| Printer::new(catalog, ty)).text(&value)
        };
        unless_lost(positions.iter().map(text).collect::<Result<Vec<_>>>())
    };
    past::changes::for_each(&past, &|_, commit| counts(&commit.xid), &mut |values, change| {
        for (watch, sign, positions) in &by_table[change.table] {
            let [old, new] = change.rows.each_ref().map(|row| {
                let texts = row.as_ref().map_or(Ok(None), |row| texts(values, row, positions));
                texts.map(|texts| texts.map(|it| digest(*watch, &it)))
            });
            let (old, new, xid) = (old?, new?, change.commit.xid);
            let key = if *sign == Sign::Missing { old } else { new };
            if let Some(key) = key.filter(|_| old != new)
                && last.if_present(key, |it| *it = xid.into())?.is_some()
            {
                found.extend((*sign == Sign::Referred).then_some(xid));
            }
        }
        Ok(())
    })?;
    let mut cursor = verdicts.obstacles.cursor();
    while let Some(Obstacle { table, columns, values, sign }) = cursor.next(&mut verdicts.lists)? {
        let xid = last.with(digest(watches[&(table, columns, sign)], &values), |it| *it as Xid)?;
        found.extend((xid != 0).then_some(xid));
    }
    Ok(found)
}
