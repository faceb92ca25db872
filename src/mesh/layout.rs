//! Fits a sender's rows to this node's columns, or says what the link is waiting for.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use walgate_core::error::{Error, Result};
use walgate_core::mesh::{self, Gap, Header, Mapping, Mismatch, Shape};
use walgate_core::model::{Oid, TableName};
use walgate_core::protocol::{ColumnValue, Relation, RowChange};
use walgate_core::user_text::{self, quoted};

use super::continuity;
use crate::pg::backend::transaction;
use crate::pg::catalog::Catalog;
use crate::pg::mesh::key;
use crate::pg::mesh::target::{Row, Target};

const MOST_REMEMBERED: usize = 4096;

#[derive(Default)]
pub struct Layout {
    /// This node's names for the fields of a fitted row.
    pub columns: Vec<Vec<u8>>,
    pub gaps: Vec<(Vec<u8>, Gap)>,
    pub draws_collide: bool,
    pub will_restate: bool,
    /// The places of the sent fields that have no column here.
    dropped: Vec<usize>,
    /// The fields that follow the sent ones.
    added: Vec<Option<Vec<u8>>>,
}

/// A layout, and all that it was made from.
struct Known {
    sent: Vec<Vec<u8>>,
    their_shape: Vec<u8>,
    own_shape: Vec<u8>,
    layout: Rc<Layout>,
}

thread_local! {
    static KNOWN: RefCell<FxHashMap<Oid, Known>> = RefCell::default();
}

impl Layout {
    /// `table` is locked.
    pub fn of(
        catalog: Catalog,
        table: Oid,
        relation: &Relation,
        header: &Header,
    ) -> Result<Rc<Self>> {
        let mut found = Self::find(catalog, table, relation)?;
        if let Err(Mismatch::Initial(_)) = found {
            catalog.execute(
                format!("SELECT walgate_mesh.restate({table}::pg_catalog.regclass)").as_bytes(),
            )?;
            found = Self::find(catalog, table, relation)?;
        }
        found.map_err(|it| explain(catalog, it, relation, header))
    }

    fn find(
        catalog: Catalog,
        table: Oid,
        relation: &Relation,
    ) -> Result<Result<Rc<Self>, Mismatch>> {
        let own_shape = own_shape(catalog, table)?;
        KNOWN.with_borrow_mut(|all| {
            let is_current = |known: &&Known| {
                known.own_shape == own_shape
                    && known.their_shape == relation.shape
                    && known.sent == relation.columns
            };
            if let Some(known) = all.get(&table).filter(is_current) {
                return Ok(Ok(known.layout.clone()));
            } else if all.len() >= MOST_REMEMBERED {
                all.clear();
            }
            Ok(Self::new(relation, &own_shape)?.map(Rc::new).inspect(|layout| {
                let known = Known {
                    sent: relation.columns.clone(),
                    their_shape: relation.shape.clone(),
                    own_shape,
                    layout: layout.clone(),
                };
                all.insert(table, known);
            }))
        })
    }

    /// A node that only reads the table has no shape, and goes by the names.
    fn new(relation: &Relation, own_shape: &[u8]) -> Result<Result<Self, Mismatch>> {
        if own_shape.is_empty() {
            return Ok(Ok(Self { columns: relation.columns.clone(), ..Self::default() }));
        }
        let sent = Vec::from_iter(relation.columns.iter().map(|it| user_text::from_bytes(it)));
        let theirs = match relation.shape.is_empty() {
            true => Shape::of_names(&sent),
            false => Shape::parse(&relation.shape)?,
        };
        Ok(Mapping::new(&theirs, &sent, &Shape::parse(own_shape)?).map(Self::from))
    }

    /// `None` if the change fits as it is.
    #[inline]
    pub fn fit<'a>(&'a self, change: &RowChange<'a>) -> Option<RowChange<'a>> {
        if self.dropped.is_empty() && self.added.is_empty() {
            return None;
        }
        let fit = |fields: &Vec<ColumnValue<'a>>| {
            let kept = fields.iter().enumerate().filter(|(at, _)| !self.dropped.contains(at));
            let added = self
                .added
                .iter()
                .map(|it| it.as_deref().map_or(ColumnValue::Null, ColumnValue::Text));
            kept.map(|(_, field)| *field).chain(added).collect()
        };
        Some(RowChange {
            old: change.old.as_ref().map(fit),
            new: change.new.as_ref().map(fit),
            ..*change
        })
    }
}

impl From<Mapping> for Layout {
    fn from(Mapping { sent, gaps, draws_collide, will_restate }: Mapping) -> Self {
        let mut layout = Self {
            columns: sent.iter().flatten().map(|name| user_text::to_bytes(name)).collect(),
            dropped: (0..sent.len()).filter(|&at| sent[at].is_none()).collect(),
            draws_collide,
            will_restate,
            ..Self::default()
        };
        for (name, gap) in gaps {
            let name = user_text::to_bytes(&name);
            let field = match &gap {
                Gap::Initial(value) | Gap::Unknown(value) => {
                    Some(value.as_deref().map(user_text::to_bytes))
                }
                Gap::Leaving => Some(None),
                Gap::Unfilled => None,
            };
            layout.columns.extend(field.is_some().then(|| name.clone()));
            layout.added.extend(field);
            layout.gaps.push((name, gap));
        }
        layout
    }
}

/// What this node's types can read of a change from a sender that will restate its rows. An old row is
/// needed only for its key, and a new one that cannot be read comes again in the restatement.
pub fn readable_part<'a>(
    target: &mut Target,
    change: &RowChange<'a>,
) -> Result<Option<RowChange<'a>>> {
    let key = Vec::from_iter(target.key_fields());
    let key_of = |fields: &Vec<ColumnValue<'a>>| {
        let only_key = |(at, field): (usize, &ColumnValue<'a>)| {
            if key.contains(&at) { *field } else { ColumnValue::Null }
        };
        Vec::from_iter(fields.iter().enumerate().map(only_key))
    };
    let old = change.old.as_ref().map(key_of);
    let mut new = change.new.clone();
    if let Some(fields) = &change.new {
        match transaction::attempt(|| target.for_change(|target| target.load(Row::New, fields)))? {
            Ok(()) => {}
            Err(error) if !error.sqlstate().starts_with("22") => return Err(error),
            Err(_) if old.as_ref().is_none_or(|old| *old == key_of(fields)) => return Ok(None),
            Err(_) => new = None,
        }
    }
    Ok(Some(RowChange { old, new, is_old_whole: false, ..*change }))
}

/// Whether both nodes have shared the table as they created it, so that neither has rows to copy.
pub fn is_new_on_both(catalog: Catalog, table: Oid, relation: &Relation) -> bool {
    let is_born = |shape: &[u8]| Shape::parse(shape).is_ok_and(|it| it.is_born);
    is_born(&relation.shape) && own_shape(catalog, table).is_ok_and(|it| is_born(&it))
}

/// Empty if the table has none.
fn own_shape(catalog: Catalog, table: Oid) -> Result<Vec<u8>> {
    key::with_table(catalog, table, |it| {
        Ok(it.trigger_argument(mesh::SHAPE_TRIGGER).unwrap_or_default())
    })
}

fn explain(catalog: Catalog, mismatch: Mismatch, relation: &Relation, header: &Header) -> Error {
    let table = TableName { schema: relation.schema.clone(), table: relation.table.clone() };
    let sender = header.path.last().map(|hop| quoted(&hop.node)).unwrap_or_default();
    let skip = continuity::skip_call(catalog, header.xid);
    const MIGRATE: &str = "Run the same migration on this node, and the subscription goes on.";
    const REALIGN: &str = "Make the table here as it is there, between unshare and share.";
    let (problem, hint) = match mismatch {
        Mismatch::Missing(column) => {
            (format!("has a column {} that this node lacks", quoted(&column)), MIGRATE)
        }
        Mismatch::Unconverted => ("has had a change of type that this node lacks".into(), MIGRATE),
        Mismatch::ReplacedThere => {
            ("has been dropped and created again, and has not here".into(), MIGRATE)
        }
        Mismatch::ReplacedHere => (
            "is the one that has been dropped here".into(),
            &*format!(
                "Drop and create it there too, and run {skip}. Or unshare and share the new table here, which then takes the old one's changes."
            ),
        ),
        Mismatch::Type { column, there, here } => {
            (format!("has column {} as {there}, which is {here} here", quoted(&column)), REALIGN)
        }
        Mismatch::Key => ("has another primary key than here".into(), REALIGN),
        Mismatch::Initial(column) => {
            (format!("had another default for column {}", quoted(&column)), REALIGN)
        }
        Mismatch::Unpublished(column) => (
            format!("is published without its column {}", quoted(&column)),
            &*format!(
                "Publish all its columns, and run {skip}. A node that only reads the table need not share it."
            ),
        ),
    };
    Error::mesh(format!("shared table {table} of node {sender} {problem}"), None, hint)
}
