//! Printing the types that go around a name, as in `void (*name)(int)`.

use std::fmt::{Error, Result, Write};

use super::print::{Printer, Scope};
use super::tree::{Id, Node, Qualifiers};

/// A pointer or reference: what it leads to, and its sign. A pointer to a member has its class.
struct Indirection<'s> {
    target: Id,
    scope: Scope<'s>,
    sign: &'static str,
    class: Option<Id>,
}

impl Printer<'_> {
    pub fn before_name(&mut self, id: Id, scope: Scope<'_>) -> Result {
        self.deeper(|printer| {
            let (id, scope) = printer.resolve(id, scope).ok_or(Error)?;
            if let Some(indirection) = printer.indirection(id, scope) {
                return printer.before_indirection(&indirection);
            }
            match printer.node(id) {
                Node::Function { result, .. } => printer.before_function(result, scope),
                Node::Array { element, .. } => printer.before_name(element, scope),
                Node::Qualified(inner, qualifiers) => {
                    printer.before_name(inner, scope)?;
                    // `const T` is `const` once, whatever `T` is.
                    let resolved = printer.resolve(inner, scope).ok_or(Error)?.0;
                    let Node::Qualified(_, had) = printer.node(resolved) else {
                        return printer.qualifiers(qualifiers);
                    };
                    printer.qualifiers(Qualifiers(qualifiers.0 & !had.0))
                }
                _ => printer.plain(id, scope),
            }
        })
    }

    pub fn after_name(&mut self, id: Id, scope: Scope<'_>) -> Result {
        self.deeper(|printer| {
            let (id, scope) = printer.resolve(id, scope).ok_or(Error)?;
            if let Some(Indirection { target, scope, .. }) = printer.indirection(id, scope) {
                if printer.opening(target, scope).is_some() {
                    printer.write_str(")")?;
                }
                return printer.after_name(target, scope);
            }
            match printer.node(id) {
                Node::Function { result, .. } => printer.after_function(result, id, scope),
                Node::Array { element, length } => {
                    printer.write_str(if printer.last == b']' { "[" } else { " [" })?;
                    length.map_or(Ok(()), |length| printer.print(length, scope))?;
                    printer.write_str("]")?;
                    printer.after_name(element, scope)
                }
                Node::Qualified(inner, _) => printer.after_name(inner, scope),
                _ => Ok(()),
            }
        })
    }

    fn indirection<'s>(&self, id: Id, mut scope: Scope<'s>) -> Option<Indirection<'s>> {
        let (target, sign, class) = match self.node(id) {
            Node::Pointer(target) => (target, "*", None),
            Node::MemberPointer { class, member } => (member, "::*", Some(class)),
            Node::Reference { mut to, mut is_rvalue } => {
                // A reference to a reference is one reference.
                while let Some((inner, its_scope)) = self.resolve(to, scope)
                    && let Node::Reference { to: further, is_rvalue: too } = self.node(inner)
                {
                    (to, scope, is_rvalue) = (further, its_scope, is_rvalue && too);
                }
                (to, if is_rvalue { "&&" } else { "&" }, None)
            }
            _ => return None,
        };
        Some(Indirection { target, scope, sign, class })
    }

    fn before_indirection(&mut self, indirection: &Indirection<'_>) -> Result {
        let &Indirection { target, scope, sign, class } = indirection;
        self.before_name(target, scope)?;
        let space = if class.is_some() { " " } else { "" };
        self.write_str(self.opening(target, scope).unwrap_or(space))?;
        class.map_or(Ok(()), |class| self.print(class, scope))?;
        self.write_str(sign)
    }

    /// The parenthesis that a pointer to this type needs, if any.
    fn opening(&self, mut id: Id, mut scope: Scope<'_>) -> Option<&'static str> {
        loop {
            (id, scope) = self.resolve(id, scope)?;
            match self.node(id) {
                Node::Function { .. } => return Some("("),
                Node::Array { .. } => return Some(" ("),
                Node::Qualified(inner, _) => id = inner,
                _ => return None,
            }
        }
    }

    /// Whether a type has a part after the name.
    pub fn goes_around_name(&self, mut id: Id, mut scope: Scope<'_>) -> bool {
        while let Some(resolved) = self.resolve(id, scope) {
            (id, scope) = match (self.indirection(resolved.0, resolved.1), self.node(resolved.0)) {
                (Some(indirection), _) => (indirection.target, indirection.scope),
                (None, Node::Qualified(inner, _)) => (inner, resolved.1),
                (None, node) => return matches!(node, Node::Function { .. } | Node::Array { .. }),
            };
        }
        false
    }

    pub fn before_function(&mut self, result: Option<Id>, scope: Scope<'_>) -> Result {
        let Some(result) = result else { return Ok(()) };
        self.before_name(result, scope)?;
        self.write_str(if self.goes_around_name(result, scope) { "" } else { " " })
    }

    pub fn after_function(&mut self, result: Option<Id>, function: Id, scope: Scope<'_>) -> Result {
        let Node::Function { parameters, qualifiers, exceptions, .. } = self.node(function) else {
            return Err(Error);
        };
        self.list(if qualifiers.has("H") { "(this " } else { "(" }, parameters, ")", scope)?;
        exceptions.map_or(Ok(()), |exceptions| self.print(exceptions, scope))?;
        self.qualifiers(qualifiers)?;
        result.map_or(Ok(()), |result| self.after_name(result, scope))
    }

    fn qualifiers(&mut self, qualifiers: Qualifiers) -> Result {
        let mut words =
            (0..).zip(Qualifiers::WORDS).filter(|(bit, _)| qualifiers.0 >> bit & 1 != 0);
        words.try_for_each(|(_, (_, word))| self.write_str(word))
    }
}
