//! Every public item of release 0.1.0, with its signature and traits. If this stops compiling, so
//! do users' programs: add to it, and never change or remove a line.

// Most functions here are only for the type checker, and spell each signature out.
#![allow(dead_code, clippy::type_complexity, clippy::extra_unused_lifetimes)]

use std::panic::{RefUnwindSafe, UnwindSafe};

/// Compiles only if the type meets the bounds.
macro_rules! implements {
    ($type:ty: $($bounds:tt)+) => {{
        fn check<T: $($bounds)+>() {}
        check::<$type>();
    }};
}

mod crash;
mod jit;
mod profile;
mod registers;
mod remote;
mod root;
mod symbolize;

/// The traits that a new private field can take away unnoticed.
trait AutoTraits: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe {}

impl<T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe> AutoTraits for T {}
