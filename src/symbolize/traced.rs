//! An error that knows where it was made.

use std::error::Error;
use std::fmt;

use super::Backtrace;

/// An error with the stack on which it was wrapped, which `?` does. Not signal-safe.
///
/// It displays as the error does, and has the same [`source`](Error::source). `Debug`, which is
/// what `main` and `unwrap` print, adds the causes and the stack. Both need `E` to be an
/// [`Error`] itself, which a `Box<dyn Error>` is not.
///
/// ```
/// use unwind_cursor::symbolize::Traced;
///
/// fn port(text: &str) -> Result<u16, Traced<std::num::ParseIntError>> {
///     Ok(text.parse()?)
/// }
/// let error = port("eighty").unwrap_err();
/// assert!(error.backtrace().to_string().contains("port"));
/// ```
#[derive(Clone)]
pub struct Traced<E> {
    error: E,
    /// Boxed, so that a `Result` stays small.
    backtrace: Box<Backtrace>,
}

impl<E> Traced<E> {
    /// The error itself.
    pub fn inner(&self) -> &E {
        &self.error
    }

    /// The error, without the stack.
    pub fn into_inner(self) -> E {
        self.error
    }

    /// Where it was wrapped.
    pub fn backtrace(&self) -> &Backtrace {
        &self.backtrace
    }

    /// Turns the error into another, and keeps the stack.
    pub fn map<F>(self, convert: impl FnOnce(E) -> F) -> Traced<F> {
        Traced { error: convert(self.error), backtrace: self.backtrace }
    }
}

impl<E> From<E> for Traced<E> {
    #[inline(never)]
    fn from(error: E) -> Self {
        Self { error, backtrace: Box::new(Backtrace::capture_with(1, Backtrace::DEFAULT_DEPTH)) }
    }
}

impl<E: fmt::Display> fmt::Display for Traced<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<E: Error> fmt::Debug for Traced<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.error)?;
        std::iter::successors(self.source(), |cause| (*cause).source())
            .try_for_each(|cause| writeln!(f, "caused by: {cause}"))?;
        fmt::Display::fmt(&self.backtrace, f)
    }
}

impl<E: Error> Error for Traced<E> {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.error.source()
    }
}
