//! Fast writers of digits and of escaped text, which every format shares.

pub mod digits;
pub mod escape;
pub mod hex;
