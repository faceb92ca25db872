//! What a table's rules need beyond the record of a change, and the errors where that is nowhere.

use walgate_core::error::Error;
use walgate_core::model::TableName;
use walgate_core::user_text::quoted_bytes;

use super::compiled::{self, Compiled};
use super::table::TableRules;

impl TableRules {
    /// Whether a condition reads more of the old row than its key.
    #[inline]
    pub fn needs_old_row(&self) -> bool {
        let mut others = self.inputs.columns.iter().filter(|column| !column.in_identity_index);
        others.any(|column| self.conditions.iter().any(|it| reads(it, column.number())))
    }

    /// Whether the rules need a TOASTed value of the new row, or of the old, to decide or to replace.
    pub fn needs_value(&self, is_new: bool, number: i16) -> bool {
        // A replacement whose only input is unchanged is unchanged itself.
        let mut mixed =
            self.replacements.iter().flatten().filter(|it| it.expression.columns().count() > 1);
        let is_key = |it: &&_| self.inputs.is_key(it);
        self.conditions.iter().any(|it| reads(it, number))
            || (is_new && mixed.any(|it| reads(it, number)))
            || (!is_new
                && self.inputs.columns.iter().filter(is_key).any(|it| it.number() == number))
    }
}

fn reads(rule: &Compiled, number: i16) -> bool {
    rule.expression.columns().any(|it| it == number)
}

#[cold]
pub fn missing_whole_value(table: &TableName, column: Option<&[u8]>) -> Error {
    let need = match column {
        Some(name) => format!("it has to be sent, in column {}", quoted_bytes(name)),
        None => "it has to be sent".into(),
    };
    compiled::missing_value("whole-rows", table, &need)
}
