//! The table `conflicts`.

use walgate_core::error::Result;
use walgate_core::mesh::{self, COPIED, WriteVersion};
use walgate_core::model::TableName;

use crate::pg::backend::strings::quote_identifier;
use crate::pg::backend::{note, time};
use crate::pg::catalog::Catalog;
use crate::pg::mesh::own_table::{OwnTable, OwnValue};
use crate::pg::mesh::target::{Row, Target};

pub struct Conflict<'a> {
    pub kind: &'static str,
    /// The row that has the key: the old one for a delete.
    pub row: Row,
    pub has_local_row: bool,
    /// `None` if this node knows of no write to the key.
    pub local: Option<&'a WriteVersion>,
    pub remote: &'a WriteVersion,
    pub remote_wins: bool,
}

pub fn record(catalog: Catalog, target: &Target, conflict: &Conflict) -> Result<()> {
    let side = |row: Option<Row>, version: Option<&WriteVersion>| {
        let node = version.map(|it| note::shown(&it.node)).filter(|it| !it.is_empty());
        (
            row.map(|row| target.as_json(row)),
            node,
            version.map(|it| it.time).filter(|&it| it != COPIED),
        )
    };
    let remote = side(Some(conflict.row).filter(|&row| row == Row::New), Some(conflict.remote));
    let local = side(conflict.has_local_row.then_some(Row::Found), conflict.local);
    let [kept, lost] = if conflict.remote_wins { [remote, local] } else { [local, remote] };
    let TableName { schema, table } = target.relation().name();
    let relation = [quote_identifier(&schema), quote_identifier(&table)].join(&b'.');
    let key = target.key_as_json(conflict.row);
    let mut fields = vec![
        OwnValue::Word(time::now().0),
        OwnValue::Bytes(&relation),
        OwnValue::Jsonb(&key),
        OwnValue::Bytes(conflict.kind.as_bytes()),
    ];
    fields.extend(
        [&kept, &lost].map(|(row, ..)| row.as_deref().map_or(OwnValue::Null, OwnValue::Jsonb)),
    );
    for (_, node, time) in [&kept, &lost] {
        fields.extend([
            node.as_deref().map_or(OwnValue::Null, OwnValue::Bytes),
            time.map_or(OwnValue::Null, |it| OwnValue::Word(it.0)),
        ]);
    }
    OwnTable::open(catalog, mesh::CONFLICTS)?.insert(&fields)
}
