//! `unwind_cursor::jit`.

use std::fmt::{Debug, Display};
use std::mem::needs_drop;
use std::ops::Range;

use unwind_cursor::jit::{GeneratedCode, Registration, RegistrationError};

use crate::AutoTraits;

fn generated_code() {
    implements!(GeneratedCode: Clone + Debug + AutoTraits);
    let _: fn(Range<u64>) -> GeneratedCode = GeneratedCode::new;
    let _: fn(GeneratedCode, &[u8]) -> GeneratedCode = GeneratedCode::eh_frame;
    let _: fn(GeneratedCode) -> Result<Registration, RegistrationError> = GeneratedCode::register;
}

fn registration() {
    implements!(Registration: Debug + AutoTraits);
    const { assert!(needs_drop::<Registration>()) };
}

fn registration_error() {
    implements!(RegistrationError: Clone + Debug + Display + std::error::Error + Eq + AutoTraits);
    let _: RegistrationError = RegistrationError::BadRange;
    let _: fn(Range<u64>) -> RegistrationError = RegistrationError::Overlap;
    let _: RegistrationError = RegistrationError::NoFde;
    let _: fn(String) -> RegistrationError = RegistrationError::MisplacedName;
}

fn name(code: GeneratedCode, procedure: Range<u64>, name: impl Into<String>) -> GeneratedCode {
    code.name(procedure, name)
}
