//! Which of this node's columns each of a sender's is, when the two are at different migrations.
//!
//! The nodes run the same migrations at different times, so their lists are parts of one sequence. Once
//! the lists are aligned, a column is known by its first name and by how many had that name before it.

use std::cmp::Reverse;

use super::shape::{Column, Shape, Step};

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// This node's name for each column that is sent. `None` for one that has been dropped here.
    pub sent: Vec<Option<String>>,
    pub gaps: Vec<(String, Gap)>,
    /// Whether the two nodes can draw the same key from their sequences.
    pub draws_collide: bool,
    /// Whether the sender has yet to run a conversion after which it restates its rows.
    pub will_restate: bool,
}

/// A column of this node for which a change may have no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// The sender has yet to add it, and will then give the row this value.
    Initial(Option<String>),
    /// The sender lacks it, and what it will give the row is not known. This node gave its rows the value.
    Unknown(Option<String>),
    /// The sender has dropped it.
    Leaving,
    /// Both have added it. The sender may not have filled it yet, where this node forbids a null.
    Unfilled,
}

/// Why the changes cannot be applied as things are.
#[derive(Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// The sender has dropped the table and created it again, and this node has not.
    ReplacedThere,
    ReplacedHere,
    Unconverted,
    Missing(String),
    Unpublished(String),
    Type {
        column: String,
        there: String,
        here: String,
    },
    Key,
    /// The two gave their rows different values for this column, and this node has not restated them.
    Initial(String),
}

/// A column's life from where the lists are aligned.
struct Life<'a> {
    identity: (&'a str, usize),
    /// `None` once it is dropped.
    name: Option<&'a str>,
    /// The initial value, and whether it varies.
    added: Option<(&'a Option<String>, bool)>,
}

struct Side<'a> {
    shape: &'a Shape,
    lives: Vec<Life<'a>>,
    /// Whether each restates the rows.
    conversions: Vec<bool>,
}

impl<'a> Side<'a> {
    fn new(shape: &'a Shape, start: usize) -> Self {
        let first = |name| Life { identity: (name, 0), name: Some(name), added: None };
        let mut lives = Vec::from_iter(shape.names_before(start).into_iter().map(first));
        let mut conversions = vec![];
        for migration in &shape.migrations[start..] {
            let mut rename = |from: &str, to| {
                lives.iter_mut().filter(|it| it.name == Some(from)).for_each(|it| it.name = to)
            };
            match &migration.step {
                Step::Drop { column } => rename(column, None),
                Step::Rename { column, to } => rename(column, Some(to)),
                Step::Convert { restates } => conversions.push(*restates),
                Step::Add { column, initial, varies } => {
                    let earlier = lives.iter().filter(|it| it.identity.0 == column).count();
                    lives.push(Life {
                        identity: (column, earlier),
                        name: Some(column),
                        added: Some((initial, *varies)),
                    });
                }
            }
        }
        Self { shape, lives, conversions }
    }

    fn named(&self, name: &str) -> Option<&Life<'a>> {
        self.lives.iter().find(|it| it.name == Some(name))
    }

    fn same_as(&self, other: &Life) -> Option<&Life<'a>> {
        self.lives.iter().find(|it| it.identity == other.identity)
    }

    /// This side's column for one of `other`'s. Where neither knows the other's past, the name decides.
    fn counterpart(&self, other: &Side, life: &Life) -> Option<&Life<'a>> {
        let by_name = || self.named(life.name?).filter(|own| other.same_as(own).is_none());
        self.same_as(life).or_else(by_name)
    }

    fn column(&self, name: &str) -> Option<&'a Column> {
        self.shape.columns.iter().find(|it| it.name == name)
    }
}

/// How many of each list's first migrations come before the other list starts.
fn align(there: &Shape, here: &Shape) -> (usize, usize) {
    let earlier = |one: &Shape, other: &Shape| {
        let listed = one.migrations.iter().take_while(|it| it.at < other.since).count();
        if one.pruned_through < other.since { one.pruned.saturating_add(listed) } else { 0 }
    };
    let lead = |a: usize, b: usize| a as i128 - b as i128;
    let lead_by_time = lead(earlier(there, here), earlier(here, there));
    let starts = (0..=there.migrations.len()).map(|at| (at, 0));
    let starts = starts.chain((1..=here.migrations.len()).map(|at| (0, at)));
    let likelihood = |&(a, b): &(usize, usize)| {
        let pairs = there.migrations[a..].iter().zip(&here.migrations[b..]);
        let lead = lead(a, b) + lead(there.pruned, here.pruned);
        let nearness = Reverse(lead.abs_diff(lead_by_time));
        (
            there.names_before(a) == here.names_before(b),
            pairs.clone().all(|(a, b)| a.step.is_like(&b.step)),
            there.is_born && here.is_born && lead == 0,
            // The lengths of lists that have been pruned say nothing.
            (there.pruned > 0 || here.pruned > 0).then_some(nearness),
            pairs.len(),
            nearness,
        )
    };
    starts.max_by_key(likelihood).unwrap_or_default()
}

fn draws_collide([a, m]: [i64; 2], [b, n]: [i64; 2]) -> bool {
    let (mut divisor, mut rest) = (m.unsigned_abs(), n.unsigned_abs());
    while rest != 0 {
        (divisor, rest) = (rest, divisor % rest);
    }
    a.abs_diff(b).is_multiple_of(divisor)
}

impl Mapping {
    /// `sent` has the names of the columns that the sender publishes.
    pub fn new(there: &Shape, sent: &[String], here: &Shape) -> Result<Self, Mismatch> {
        if there.predecessors > here.predecessors && there.since > here.since {
            return Err(Mismatch::ReplacedThere);
        } else if there.predecessors < here.predecessors && there.since < here.since {
            return Err(Mismatch::ReplacedHere);
        }
        let starts = align(there, here);
        let (there, here) = (Side::new(there, starts.0), Side::new(here, starts.1));
        let to_come =
            here.conversions.get(there.conversions.len()..).ok_or(Mismatch::Unconverted)?;
        let local_name = |name: &String| {
            let own = there.named(name).and_then(|life| here.counterpart(&there, life));
            own.map(|it| it.name.map(String::from)).ok_or_else(|| Mismatch::Missing(name.clone()))
        };
        let mut mapping = Self {
            sent: sent.iter().map(local_name).collect::<Result<_, _>>()?,
            gaps: vec![],
            will_restate: to_come.contains(&true),
            draws_collide: there
                .shape
                .draws
                .zip(here.shape.draws)
                .is_some_and(|(a, b)| draws_collide(a, b)),
        };
        let key = there.shape.key.iter().map(local_name).collect::<Result<Option<Vec<_>>, _>>()?;
        if !there.shape.key.is_empty() && key.as_ref() != Some(&here.shape.key) {
            return Err(Mismatch::Key);
        }
        for column in &here.shape.columns {
            let is_sent = mapping.sent.iter().flatten().any(|name| *name == column.name);
            let gap = gap(&there, &here, column, is_sent)?;
            mapping.gaps.extend(gap.map(|gap| (column.name.clone(), gap)));
        }
        Ok(mapping)
    }
}

/// Compares one of this node's columns with the sender's.
fn gap(there: &Side, here: &Side, column: &Column, is_sent: bool) -> Result<Option<Gap>, Mismatch> {
    let name = || column.name.clone();
    let Some(own) = here.named(&column.name) else { return Ok(None) };
    let theirs = there.counterpart(here, own);
    let Some((theirs, their_column)) = theirs.zip(theirs.and_then(|it| there.column(it.name?)))
    else {
        return Ok(match own.added {
            _ if column.is_generated() => None,
            _ if theirs.is_some() => Some(Gap::Leaving),
            Some((initial, false)) => Some(Gap::Initial(initial.clone())),
            added => Some(Gap::Unknown(added.and_then(|it| it.0.clone()))),
        });
    };
    if let (Some(a), Some(b)) = (&their_column.ty, &column.ty)
        && a != b
        && there.conversions.len() == here.conversions.len()
    {
        return Err(Mismatch::Type { column: name(), there: a.clone(), here: b.clone() });
    }
    if let (Some((their_initial, varies)), Some((initial, false))) = (theirs.added, own.added)
        && (varies || their_initial != initial)
    {
        return Err(Mismatch::Initial(name()));
    }
    match () {
        () if column.is_generated() => Ok(None),
        () if is_sent => Ok(own.added.map(|_| Gap::Unfilled)),
        () if their_column.is_generated() => Ok(Some(Gap::Unknown(None))),
        () => Err(Mismatch::Unpublished(name())),
    }
}

#[cfg(test)]
mod tests {
    use super::super::shape::Migration;
    use super::*;

    /// A table that had the columns `id`, `a` and `b` at time `since`. Its migrations follow one tick apart.
    fn shape(since: i64, migrations: &str) -> Shape {
        let mut names = Vec::from(["id", "a", "b"].map(String::from));
        let mut steps = vec![];
        for (at, migration) in (since + 1..).zip(migrations.split_terminator(", ")) {
            let step = match Vec::from_iter(migration.split(' ').map(String::from)).as_slice() {
                [verb, column, rest @ ..] if verb == "add" => {
                    names.push(column.clone());
                    Step::Add {
                        column: column.clone(),
                        initial: rest.first().cloned(),
                        varies: rest.len() > 1,
                    }
                }
                [verb, column] if verb == "drop" => {
                    names.retain(|it| it != column);
                    Step::Drop { column: column.clone() }
                }
                [_, column, to] => {
                    names.iter_mut().filter(|it| *it == column).for_each(|it| *it = to.clone());
                    Step::Rename { column: column.clone(), to: to.clone() }
                }
                _ => Step::Convert { restates: true },
            };
            steps.push(Migration { at, step });
        }
        Shape { since, key: vec!["id".into()], migrations: steps, ..Shape::of_names(&names) }
    }

    fn map(there: &Shape, here: &Shape) -> String {
        let sent = Vec::from_iter(there.columns.iter().map(|it| it.name.clone()));
        match Mapping::new(there, &sent, here) {
            Ok(Mapping { sent, gaps, .. }) => {
                let names = sent.into_iter().map(|it| it.unwrap_or_else(|| "-".into()));
                let gaps = gaps.iter().map(|(name, gap)| format!("{name}:{gap:?}"));
                Vec::from_iter(names.chain(gaps)).join(" ").replace('"', "")
            }
            Err(mismatch) => format!("{mismatch:?}").replace('"', ""),
        }
    }

    #[test]
    fn a_column_is_followed_through_migrations_that_only_one_side_has() {
        let exchange = "rename a x, rename b a, rename x b";
        for (there, here, expected) in [
            ("", "", "id a b"),
            ("add c", "", "Missing(c)"),
            ("", "add c 1", "id a b c:Initial(Some(1))"),
            ("", "add c 1 varies", "id a b c:Unknown(Some(1))"),
            ("add c 1", "add c 1", "id a b c c:Unfilled"),
            ("add c 1", "add c 2", "Initial(c)"),
            ("add c 1 varies", "add c 1", "Initial(c)"),
            ("add c 1", "add c 2 varies", "id a b c c:Unfilled"),
            ("add c, add d", "add d, add c", "id a b c d d:Unfilled c:Unfilled"),
            ("drop a", "", "id b a:Leaving"),
            ("", "drop a", "id - b"),
            ("", "drop a, add a", "id - b a:Initial(None)"),
            ("drop a, add a", "", "Missing(a)"),
            (exchange, "", "id a b"),
            ("", exchange, "id b a"),
            ("convert", "", "Unconverted"),
            ("convert, convert", "convert", "Unconverted"),
            ("", "convert", "id a b"),
        ] {
            assert_eq!(map(&shape(0, there), &shape(0, here)), expected, "{there} into {here}");
        }
    }

    #[test]
    fn lists_that_start_at_different_times_are_aligned() {
        let old = shape(0, "drop a, add a, convert");
        assert_eq!(map(&shape(9, ""), &old), "id a b");
        assert_eq!(map(&old, &shape(9, "")), "id b a");
        // The second node has run the whole batch after the first.
        assert_eq!(map(&old, &shape(9, "drop a, add a")), "Unconverted");
        let born = |shape| Shape { is_born: true, ..shape };
        assert_eq!(map(&born(shape(9, "")), &born(old)), "id - b a:Initial(None)");
    }

    #[test]
    fn shares_of_a_sequence_collide_if_they_have_a_value_in_common() {
        assert!(draws_collide([1, 4], [1, 4]) && draws_collide([1, 2], [3, 4]));
        assert!(!draws_collide([1, 4], [2, 4]) && !draws_collide([0, 2], [3, 4]));
    }
}
