//! Lists what is in an expression's tree.

use std::ffi::c_void;

use pgrx::pg_sys::{self, Node};

/// Whether a tree has been through parse analysis.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Raw,
    Analysed,
}

/// Every node, each after its parent.
///
/// # Safety
/// `root` is an expression in that form.
pub(super) unsafe fn nodes(root: *mut Node, form: Form) -> Vec<*mut Node> {
    unsafe extern "C-unwind" fn add(node: *mut Node, found: *mut c_void) -> bool {
        // SAFETY: the server passes on the vector that it was given below.
        unsafe { (*found.cast::<Vec<*mut Node>>()).extend((!node.is_null()).then_some(node)) };
        false
    }
    let (mut found, mut at) = (vec![root], 0);
    while let Some(&node) = found.get(at) {
        let found = (&raw mut found).cast();
        // SAFETY: each node is a part of the caller's tree.
        unsafe {
            match form {
                Form::Raw => pg_sys::raw_expression_tree_walker(node, Some(add), found),
                Form::Analysed => pg_sys::expression_tree_walker(node, Some(add), found),
            }
        };
        at += 1;
    }
    found
}

/// The functions that the node itself calls.
///
/// # Safety
/// `node` has been analysed.
pub(super) unsafe fn functions(node: *mut Node) -> Vec<pg_sys::Oid> {
    unsafe extern "C-unwind" fn add(function: pg_sys::Oid, found: *mut c_void) -> bool {
        // SAFETY: the server passes on the vector that it was given below.
        unsafe { (*found.cast::<Vec<pg_sys::Oid>>()).push(function) };
        false
    }
    let mut found: Vec<pg_sys::Oid> = vec![];
    // SAFETY: the caller's promise.
    unsafe { pg_sys::check_functions_in_node(node, Some(add), (&raw mut found).cast()) };
    found
}
