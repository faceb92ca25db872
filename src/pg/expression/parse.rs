//! From an expression's text to a tree that may be run, or to the place of its mistake.

use std::cell::Cell;
use std::ffi::{CStr, c_void};

use pgrx::pg_sys::{self, Node, NodeTag};
use walgate_core::error::{Error, Result};
use walgate_core::user_text::quoted_bytes;

use super::columns::{self, Input, Resolver, Scope};
use super::search_path::{self, SearchPath};
use super::tree::{self, Form};
use super::{literals, sandbox};
use crate::pg::backend::strings::{c_string, copied};
use crate::pg::backend::{guard, list, setting};
use crate::pg::catalog::Catalog;

/// An error that must end the transaction or subtransaction.
pub struct Mistake {
    pub error: Box<Error>,
    /// In characters, from 1.
    pub position: Option<usize>,
}

pub(super) struct Source<'a> {
    text: &'a CStr,
    position: Cell<Option<usize>>,
}

/// Runs `f` in the sandbox, and notes where in `text` it fails.
pub(super) fn with_source<T>(
    catalog: Catalog,
    (text, path): (&[u8], &SearchPath),
    f: impl FnOnce(&Source) -> Result<T>,
) -> Result<T, Mistake> {
    unsafe extern "C-unwind" fn note_position(source: *mut c_void) {
        unsafe extern "C" {
            fn geterrposition() -> i32;
        }
        // SAFETY: the server calls this while it reports an error, with the source from below.
        unsafe {
            (*source.cast::<Source>())
                .position
                .set(usize::try_from(geterrposition()).ok().filter(|&it| it > 0))
        };
    }
    let text = c_string(text);
    let source = Source { text: &text, position: Cell::new(None) };
    // The rule list was split by these rules for quotes.
    let quoting = [
        (c"standard_conforming_strings", c"on"),
        (c"transform_null_equals", c"off"),
        (c"array_nulls", c"on"),
    ];
    // SAFETY: the callback is taken off the stack again, since the sandbox catches what `f` raises.
    let result = unsafe {
        let previous = pg_sys::error_context_stack;
        let mut callback = pg_sys::ErrorContextCallback {
            previous,
            callback: Some(note_position),
            arg: (&raw const source).cast_mut().cast(),
        };
        let result = sandbox::run(catalog, path, || {
            pg_sys::error_context_stack = &raw mut callback;
            setting::with(&quoting, || f(&source))
        });
        pg_sys::error_context_stack = previous;
        result
    };
    result.map_err(|error| Mistake { error: error.into(), position: source.position.get() })
}

/// For a rule that may match no table yet.
pub fn check_syntax(catalog: Catalog, text: &[u8]) -> Result<(), Mistake> {
    with_source(catalog, (text, &SearchPath::default()), |source| source.parse().map(drop))
}

/// The names that it reads, each in its parts. None is looked up, so no table is locked.
pub fn names_in(catalog: Catalog, text: &[u8]) -> Result<Vec<Vec<Vec<u8>>>, Mistake> {
    with_source(catalog, (text, &SearchPath::default()), |source| {
        // SAFETY: the tree is a raw one, and each node is cast to what its tag says.
        unsafe {
            let nodes = tree::nodes(source.parse()?, Form::Raw).into_iter();
            let names = nodes.filter(|&node| (*node).type_ == NodeTag::T_ColumnRef);
            let parts =
                names.map(|name| columns::parts(name.cast()).into_iter().map(<[u8]>::to_vec));
            Ok(parts.map(Vec::from_iter).collect())
        }
    })
}

impl Source<'_> {
    /// `location` is in bytes, or negative if it is not known.
    fn point_at(&self, location: i32) {
        // SAFETY: the location is within the text.
        let before = (location >= 0)
            .then(|| unsafe { pg_sys::pg_mbstrlen_with_len(self.text.as_ptr(), location) });
        self.position.set(before.map(|count| count as usize + 1));
    }

    /// # Safety
    /// `node` is an expression or a list of them, from this text.
    pub(super) unsafe fn refuse<T>(
        &self,
        node: *mut Node,
        sqlstate: &str,
        message: impl Into<String>,
    ) -> Result<T> {
        // SAFETY: the caller's promise.
        self.point_at(unsafe { pg_sys::exprLocation(node) });
        Err(Error::server(sqlstate, message.into()))
    }

    fn parse(&self) -> Result<*mut Node> {
        // SAFETY: in this mode the parser returns one SELECT, whose clauses are lists or expressions.
        unsafe {
            let statements = pg_sys::raw_parser(
                self.text.as_ptr(),
                pg_sys::RawParseMode::RAW_PARSE_PLPGSQL_EXPR,
            );
            let statement = list::cells(statements)[0].ptr_value.cast::<pg_sys::RawStmt>();
            let select = &*(*statement).stmt.cast::<pg_sys::SelectStmt>();
            let lists = [
                select.distinctClause,
                select.fromClause,
                select.groupClause,
                select.windowClause,
                select.sortClause,
                select.lockingClause,
            ];
            let others =
                [select.whereClause, select.havingClause, select.limitOffset, select.limitCount];
            let clause = lists
                .map(|it| it.cast())
                .into_iter()
                .chain(others)
                .find(|it: &*mut Node| !it.is_null());
            let targets = list::cells(select.targetList)
                .iter()
                .map(|cell| cell.ptr_value.cast::<pg_sys::ResTarget>());
            let target = match (&Vec::from_iter(targets)[..], clause) {
                (&[target], None) if (*target).name.is_null() => (*target).val,
                (targets, _) => {
                    let extra = clause.or(targets.last().map(|it| it.cast())).unwrap_or_default();
                    return self.refuse(
                        extra,
                        "42601",
                        "a rule takes one expression and nothing else",
                    );
                }
            };
            // Analysing a subquery would already lock its tables.
            match tree::nodes(target, Form::Raw)
                .into_iter()
                .find(|&node| (*node).type_ == NodeTag::T_SubLink)
            {
                Some(subquery) => {
                    self.refuse(subquery, "0A000", "an expression cannot have a subquery")
                }
                None => Ok(target),
            }
        }
    }

    /// Returns the planned tree and its parameters. `coerce` gives the analysed tree its type.
    pub(super) fn plan(
        &self,
        catalog: Catalog,
        scope: &Scope,
        coerce: impl FnOnce(*mut pg_sys::ParseState, *mut Node) -> Result<*mut Node>,
    ) -> Result<(*mut Node, Vec<Input>)> {
        let (raw, mut resolver) =
            (self.parse()?, Resolver { catalog, scope, inputs: vec![], location: None });
        // SAFETY: the resolver outlives the analysis. That refuses aggregates, windows and sets, as in WHERE.
        unsafe {
            let clock_words = literals::with_clock_words(raw);
            let state = pg_sys::make_parsestate(std::ptr::null_mut());
            (*state).p_sourcetext = self.text.as_ptr();
            (*state).p_pre_columnref_hook = Some(columns::resolve);
            (*state).p_ref_hook_state = (&raw mut resolver).cast();
            let analysed = guard::catch(|| {
                Ok(pg_sys::transformExpr(state, raw, pg_sys::ParseExprKind::EXPR_KIND_WHERE))
            });
            resolver.location.inspect(|&location| self.point_at(location));
            let analysed = coerce(state, analysed?)?;
            pg_sys::assign_expr_collations(state, analysed);

            let nodes = tree::nodes(analysed, Form::Analysed);
            let op = resolver.inputs.iter().position(|it| it.column.is_none());
            for &node in &nodes {
                if let Some(message) = literals::moving_moment(node, &clock_words) {
                    return self.refuse(node, "42P17", message);
                } else if let Some(message) = search_path::passed_over(catalog, node) {
                    return self.refuse(node, "42725", message);
                } else if let Some(Err((literal, message))) =
                    op.map(|at| literals::respell_actions(node, at as i32 + 1))
                {
                    return self.refuse(literal, "22023", message);
                }
            }

            // Planning shows that some of the server's stable functions, such as text || integer, are immutable here.
            let may_change = |function: pg_sys::Oid| match pg_sys::func_volatile(function) as u8 {
                b's' => function.to_u32() >= pg_sys::FirstNormalObjectId,
                kind => kind == b'v',
            };
            let mut culprit =
                nodes.iter().find(|&&node| tree::functions(node).into_iter().any(may_change));
            if culprit.is_none() {
                let planned = pg_sys::expression_planner(analysed.cast()).cast();
                if !pg_sys::contain_mutable_functions(planned) {
                    return Ok((planned, resolver.inputs));
                }
                culprit = nodes.iter().rfind(|&&node| pg_sys::contain_mutable_functions(node));
            }
            let culprit = culprit.map_or(analysed, |&node| node);
            let function = tree::functions(culprit)
                .into_iter()
                .find(|&it| pg_sys::func_volatile(it) as u8 != b'i');
            let name = function.and_then(|it| copied(pg_sys::get_func_name(it)));
            let subject = name
                .map_or("this value".into(), |name| format!("function {}", quoted_bytes(&name)));
            self.refuse(culprit, "42P17", format!("{subject} is not immutable"))
        }
    }
}
