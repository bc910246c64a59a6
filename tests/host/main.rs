//! Apart from the signals that we document, a program behaves with us as it would without us.
//!
//! Each test runs itself again as such a program, the host, and judges what that leaves behind.

mod acts;
mod child;
mod death;
mod descriptors;
mod generated;
mod hostile;
mod messages;
mod new_programs;
mod recovery;
mod short_threads;
mod stacks;
mod successor;

// Without `crash::install`, it only gives threads an alternate stack.
unwind_cursor::crash::alternate_stack_for_each_thread!();
