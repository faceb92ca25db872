//! A compiled expression, and its value for rows of which some values may be unknown.

use std::hash::{Hash, Hasher};
use std::ptr;

use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{self, BoolExprType, Datum, Node, NodeTag};
use walgate_core::error::Result;
use walgate_core::model::{Action, Oid};

use super::columns::{Input, Scope, Side};
use super::parse::{self, Mistake, Source};
use super::search_path::SearchPath;
use super::tree::{self, Form};
use super::{callees, literals, sandbox};
use crate::pg::backend::memory::MemoryContext;
use crate::pg::backend::strings::{c_string, copied};
use crate::pg::backend::{guard, list, setting};
use crate::pg::catalog::settings::Settings;
use crate::pg::catalog::{Catalog, invalidation, oids};
use crate::pg::datum::row::Memory;
use crate::pg::datum::types::Type;
use crate::pg::datum::value::Cell;

#[derive(Clone, Copy)]
pub enum Wanted {
    Condition,
    /// A condition for this call alone. Its dates and times are read as the session reads them, and it may
    /// have long lists.
    CallersCondition,
    /// A value for a column of this type. It keeps its own type if it has no implicit cast to that.
    Value(Oid),
}

/// What must be set up for each call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Setup {
    /// It calls only the server's own C functions.
    Nothing,
    /// Some output functions read settings, although they are marked immutable.
    Settings,
    Sandbox,
}

/// The expression, or an operand of an AND or OR at its top.
struct Part {
    state: *mut pg_sys::ExprState,
    /// Positions in [`Expression::inputs`].
    inputs: Vec<usize>,
    /// For AND and OR: the value with which one operand settles it, and the operands.
    operands: Option<(bool, Vec<Part>)>,
}

/// Valid until a table, a type or a function changes.
pub struct Expression {
    planned: *mut Node,
    path: SearchPath,
    whole: Part,
    inputs: Vec<Input>,
    context: *mut pg_sys::ExprContext,
    /// The texts of `op`.
    actions: [Datum; 4],
    setup: Setup,
    ty: Oid,
    _memory: MemoryContext,
}

impl Expression {
    pub fn compile(
        catalog: Catalog,
        text: &[u8],
        scope: &Scope,
        wanted: Wanted,
    ) -> Result<Self, Mistake> {
        invalidation::watch_functions();
        let memory = MemoryContext::new(c"walgate expression");
        let path = SearchPath::default();
        let is_callers = matches!(wanted, Wanted::CallersCondition);
        let session = [c"TimeZone", c"DateStyle"].into_iter().filter(|_| is_callers);
        let session =
            Vec::from_iter(session.filter_map(|it| Some((it, c_string(&setting::value(it)?)))));
        let session = Vec::from_iter(session.iter().map(|(name, value)| (*name, value.as_c_str())));
        // SAFETY: the tree is planned before it is prepared. All of it is allocated in `memory`, which is kept.
        let compile = |source: &Source| unsafe {
            let plan =
                || source.plan(catalog, scope, |state, node| coerce(source, state, node, wanted));
            let (planned, inputs) =
                if is_callers { setting::with(&session, plan) } else { plan() }?;
            if is_callers {
                pg_sys::convert_saop_to_hashed_saop(planned);
            }
            let context = pg_sys::CreateStandaloneExprContext();
            (*context).ecxt_param_list_info = pg_sys::makeParamList(inputs.len() as i32);
            let setup = tree::nodes(planned, Form::Analysed)
                .into_iter()
                .map(|node| setup_for(catalog, node))
                .max();
            let actions = literals::ACTIONS.map(|it| pg_sys::cstring_to_text(it.as_ptr()).into());
            if let Some(op) = inputs.iter().position(|it| it.column.is_none())
                && let Some(test) = idle_test(planned, context, op, actions)
            {
                let message =
                    "this is never true, whether op is insert, update, delete or truncate";
                return source.refuse(test, "22023", message);
            }
            let whole = Part::prepare(planned, !matches!(wanted, Wanted::Value(_)));
            let ty = pg_sys::exprType(planned).to_u32();
            Ok((planned, whole, inputs, context, actions, setup.unwrap_or(Setup::Sandbox), ty))
        };
        let (planned, whole, inputs, context, actions, setup, ty) =
            parse::with_source(catalog, (text, &path), |source| memory.run(|| compile(source)))?;
        Ok(Self { planned, path, whole, inputs, context, actions, setup, ty, _memory: memory })
    }

    /// Two expressions with the same digest give the same value for a row whose columns have not changed.
    pub fn digest(&self, catalog: Catalog, table: Oid) -> u64 {
        let mut hasher = std::hash::DefaultHasher::new();
        self.inputs.iter().for_each(|it| it.column.map(|it| it.1).hash(&mut hasher));
        // SAFETY: the tree lives as long as the expression.
        unsafe {
            copied(pg_sys::nodeToString(self.planned.cast())).hash(&mut hasher);
            let nodes = tree::nodes(self.planned, Form::Analysed);
            // A function reads a whole row's columns by name.
            if nodes.iter().any(|&it| (*it).type_ == NodeTag::T_RowExpr) {
                catalog.columns(table).hash(&mut hasher);
            }
            if self.calls_users_functions() {
                let called = nodes.into_iter().flat_map(|it| tree::functions(it));
                let called = Vec::from_iter(called.map(|it| it.to_u32()));
                callees::digest(catalog, &called).hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    pub fn ty(&self) -> Oid {
        self.ty
    }

    pub fn calls_users_functions(&self) -> bool {
        self.setup == Setup::Sandbox
    }

    /// The numbers of the columns that it reads.
    pub fn columns(&self) -> impl Iterator<Item = i16> {
        self.whole.inputs.iter().filter_map(|&at| Some(self.inputs[at].column?.1))
    }

    /// `None` if that depends on a value that is neither null nor present. An error must be raised.
    #[inline]
    pub fn is_true<'a>(
        &self,
        memory: Memory<'a>,
        action: Action,
        cell: impl Fn(Side, i16) -> Cell<'a>,
    ) -> Result<Option<bool>> {
        let unknown = self.bind(action, cell);
        self.decide(&self.whole, memory, &unknown)
    }

    /// `None` if it reads a value that is not known. `ty` must be the expression's type.
    pub fn value<'a>(
        &'a self,
        memory: Memory<'a>,
        ty: &'a Type,
        cell: impl Fn(i16) -> Cell<'a>,
    ) -> Result<Option<Cell<'a>>> {
        assert!(ty.oid == self.ty, "an expression is read as another type");
        let unknown = self.bind(Action::Insert, |_, number| cell(number));
        if self.whole.inputs.iter().any(|input| unknown.contains(input)) {
            return Ok(None);
        }
        let Some(mut datum) = self.run(&self.whole, memory)? else { return Ok(Some(Cell::Null)) };
        // SAFETY: the result has this type, and lies in the row, in `memory` or in the expression.
        unsafe {
            // A function may return an array or a record in its expanded form.
            if ty.length == -1 {
                datum = memory
                    .context
                    .run(|| pg_sys::pg_detoast_datum_packed(datum.cast_mut_ptr()))
                    .into();
            }
            Ok(Some(Cell::new(datum, ty, memory.context)))
        }
    }

    /// Sets the parameters, and returns the positions of those that are not known.
    #[inline]
    fn bind<'a>(&self, action: Action, cell: impl Fn(Side, i16) -> Cell<'a>) -> Vec<usize> {
        let mut unknown = vec![];
        for (position, input) in self.inputs.iter().enumerate() {
            let datum = match input.column.map(|(side, number)| cell(side, number)) {
                None => Some(self.actions[action as usize]),
                Some(Cell::Present(value)) if value.ty().oid == input.ty.to_u32() => {
                    Some(value.aligned())
                }
                Some(Cell::Null) => None,
                Some(_) => {
                    unknown.push(position);
                    None
                }
            };
            let value = datum.unwrap_or(Datum::null());
            let isnull = datum.is_none();
            // SAFETY: the list was made with room for each input.
            unsafe {
                let parameters = (*(*self.context).ecxt_param_list_info).params.as_mut_ptr();
                parameters.add(position).write(pg_sys::ParamExternData {
                    value,
                    isnull,
                    pflags: 0,
                    ptype: input.ty,
                });
            }
        }
        unknown
    }

    /// Null counts as false, which is sound because no NOT stands above a part.
    fn decide(&self, part: &Part, memory: Memory, unknown: &[usize]) -> Result<Option<bool>> {
        if !unknown.iter().any(|input| part.inputs.contains(input)) {
            return Ok(Some(self.run(part, memory)?.is_some_and(|datum| datum.value() != 0)));
        }
        let Some((settles, operands)) = &part.operands else { return Ok(None) };
        let mut outcome = Some(!settles);
        for operand in operands {
            match self.decide(operand, memory, unknown)? {
                Some(value) if value == *settles => return Ok(Some(value)),
                Some(_) => {}
                None => outcome = None,
            }
        }
        Ok(outcome)
    }

    /// The parameters must have been bound. `None` is null.
    #[inline]
    fn run(&self, part: &Part, memory: Memory) -> Result<Option<Datum>> {
        // SAFETY: this is what `ExecEvalExpr` does. The parameters point into rows that are still there.
        let call = || unsafe {
            let mut is_null = true;
            let evaluate = (*part.state).evalfunc;
            let datum = memory.context.run(|| {
                pg_guard_ffi_boundary(|| {
                    evaluate.map(|it| it(part.state, self.context, &mut is_null))
                })
            });
            Ok(datum.filter(|_| !is_null))
        };
        match self.setup {
            Setup::Nothing => guard::catch(call),
            Setup::Settings => guard::catch(|| Settings::Portable.apply(None, call)),
            Setup::Sandbox => sandbox::run(memory.catalog, &self.path, call),
        }
    }
}

impl Part {
    /// # Safety
    /// `node` has been planned.
    unsafe fn prepare(node: *mut Node, is_condition: bool) -> Self {
        // SAFETY: each node is cast to what its tag says.
        unsafe {
            let parameters = tree::nodes(node, Form::Analysed)
                .into_iter()
                .filter(|&it| (*it).type_ == NodeTag::T_Param);
            let inputs =
                parameters.map(|it| (*it.cast::<pg_sys::Param>()).paramid as usize - 1).collect();
            let state = pg_sys::ExecInitExpr(node.cast(), ptr::null_mut());
            let junction = (is_condition && (*node).type_ == NodeTag::T_BoolExpr)
                .then(|| &*node.cast::<pg_sys::BoolExpr>());
            let operands = junction.filter(|it| it.boolop != BoolExprType::NOT_EXPR).map(|it| {
                let operands = list::cells(it.args)
                    .iter()
                    .map(|cell| Self::prepare(cell.ptr_value.cast(), true));
                (it.boolop == BoolExprType::OR_EXPR, operands.collect())
            });
            Self { state, inputs, operands }
        }
    }
}

/// A test of `op` alone that is never true, such as `op LIKE 'DEL%'`.
///
/// # Safety
/// `planned` has been planned, and the context has room for its parameters. `op` is the position of one.
unsafe fn idle_test(
    planned: *mut Node,
    context: *mut pg_sys::ExprContext,
    op: usize,
    actions: [Datum; 4],
) -> Option<*mut Node> {
    // SAFETY: the caller's promise. Only a node that reads `op`, and nothing from above it, is run.
    unsafe {
        let is_test = |&node: &*mut Node| {
            use NodeTag::{T_BoolExpr, T_DistinctExpr, T_FuncExpr, T_OpExpr, T_ScalarArrayOpExpr};
            let is_input = |&it: &*mut Node| {
                matches!(
                    (*it).type_,
                    NodeTag::T_Param | NodeTag::T_CaseTestExpr | NodeTag::T_CoerceToDomainValue
                )
            };
            let is_op = |&it: &*mut Node| {
                (*it).type_ == NodeTag::T_Param
                    && (*it.cast::<pg_sys::Param>()).paramid as usize == op + 1
            };
            matches!(
                (*node).type_,
                T_BoolExpr | T_DistinctExpr | T_FuncExpr | T_OpExpr | T_ScalarArrayOpExpr
            ) && pg_sys::exprType(node) == pg_sys::BOOLOID
                && {
                    let inputs = Vec::from_iter(
                        tree::nodes(node, Form::Analysed).into_iter().filter(is_input),
                    );
                    !inputs.is_empty() && inputs.iter().all(is_op)
                }
        };
        let is_never_true = |&node: &*mut Node| {
            let state = pg_sys::ExecInitExpr(node.cast(), ptr::null_mut());
            let is_true = |value| {
                let parameter = pg_sys::ParamExternData {
                    value,
                    isnull: false,
                    pflags: 0,
                    ptype: pg_sys::TEXTOID,
                };
                (*(*context).ecxt_param_list_info).params.as_mut_ptr().add(op).write(parameter);
                let (evaluate, mut is_null) = ((*state).evalfunc, true);
                let result =
                    pg_guard_ffi_boundary(|| evaluate.map(|it| it(state, context, &mut is_null)));
                !is_null && result.is_some_and(|it| it.value() != 0)
            };
            !actions.into_iter().any(is_true)
        };
        tree::nodes(planned, Form::Analysed).into_iter().filter(is_test).find(is_never_true)
    }
}

/// # Safety
/// `node` has been analysed with `state`.
unsafe fn coerce(
    source: &Source,
    state: *mut pg_sys::ParseState,
    node: *mut Node,
    wanted: Wanted,
) -> Result<*mut Node> {
    // SAFETY: the caller's promise.
    unsafe {
        let Wanted::Value(ty) = wanted else {
            return Ok(pg_sys::coerce_to_boolean(state, node, c"the rule".as_ptr()));
        };
        // Neither a length nor a domain's constraints need hold for what replaces a value.
        let from = pg_sys::exprType(node);
        let to = pg_sys::getBaseType(ty.into());
        let context = pg_sys::CoercionContext::COERCION_IMPLICIT;
        let form = pg_sys::CoercionForm::COERCE_IMPLICIT_CAST;
        match pg_sys::coerce_to_target_type(state, node, from, to, -1, context, form, -1) {
            coerced if !coerced.is_null() => Ok(coerced),
            _ if pg_sys::get_typtype(from) as u8 != b'p' => Ok(node),
            _ => source.refuse(node, "42804", "the value must have a type that a column can have"),
        }
    }
}

/// # Safety
/// `node` has been planned.
unsafe fn setup_for(catalog: Catalog, node: *mut Node) -> Setup {
    // SAFETY: the caller's promise. The functions exist, as the planner has just looked them up.
    unsafe {
        let is_built_in = |function: pg_sys::Oid| {
            function.to_u32() < pg_sys::FirstGenbkiObjectId
                && catalog.read_cached(
                    pg_sys::SysCacheIdentifier::PROCOID,
                    function,
                    |it: &pg_sys::FormData_pg_proc| it.prolang.to_u32(),
                ) == Some(oids::INTERNALlanguageId)
        };
        match (*node).type_ {
            NodeTag::T_CoerceToDomain => Setup::Sandbox,
            _ if !tree::functions(node).into_iter().all(is_built_in) => Setup::Sandbox,
            NodeTag::T_CoerceViaIO => Setup::Settings,
            _ => Setup::Nothing,
        }
    }
}
