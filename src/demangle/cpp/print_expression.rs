//! Printing expressions.

use std::fmt::{Error, Result, Write};

use super::print::{Printer, Scope, Spelling};
use super::tree::{Id, Node, Qualifiers};

impl Printer<'_> {
    pub fn expression(&mut self, id: Id, scope: Scope<'_>) -> Result {
        match self.node(id) {
            Node::Literal(kind, value) => self.literal(kind, value, scope),
            Node::Unary(operator, mut operand) => {
                // The address of a member is written without its parameters.
                if let ("ad", Node::Signature(name, function)) = (operator.code, self.node(operand))
                    && matches!(self.node(name), Node::Nested(..))
                    && let Node::Function { qualifiers: Qualifiers(0), .. } = self.node(function)
                {
                    operand = name;
                }
                self.write_str(operator.symbol)?;
                self.operand(operand, scope)
            }
            Node::Binary(operator, left, right) if operator.code == "ix" => {
                self.operand(left, scope)?;
                self.between("[", right, "]", scope)
            }
            Node::Binary(operator, left, right) => {
                // A bare `>` would seem to end the template's arguments.
                let (open, close) = if operator.code == "gt" { ("(", ")") } else { ("", "") };
                self.write_str(open)?;
                self.operand(left, scope)?;
                self.write_str(operator.symbol)?;
                self.operand(right, scope)?;
                self.write_str(close)
            }
            Node::Conditional(condition, then, otherwise) => {
                [("", condition), ("?", then), (" : ", otherwise)].into_iter().try_for_each(
                    |(sign, operand)| {
                        self.write_str(sign).and_then(|()| self.operand(operand, scope))
                    },
                )
            }
            Node::Call(callee, arguments) => {
                let name =
                    if let Node::Signature(name, _) = self.node(callee) { name } else { callee };
                self.operand(name, scope)?;
                self.list("(", arguments, ")", scope)
            }
            Node::Cast(target, operand) => {
                self.between("(", target, ")", scope)?;
                self.operand(operand, scope)
            }
            Node::NamedCast(operator, target, operand) => {
                self.write_str(operator.symbol)?;
                self.between("<", target, ">", scope)?;
                self.between("(", operand, ")", scope)
            }
            Node::Braced(kind, items) => {
                kind.map_or(Ok(()), |kind| self.print(kind, scope))?;
                self.list("{", items, "}", scope)
            }
            Node::PackLength(pack) if self.spelling == Spelling::Placeholder => {
                self.between("sizeof...(", pack, ")", scope)
            }
            Node::PackLength(pack) => {
                let length = self.pack_length(pack, scope)?.unwrap_or(0);
                write!(self, "{length}")
            }
            Node::ArgumentCount(arguments) => {
                let mut count = 0;
                for argument in self.items(arguments) {
                    count += match self.node(argument) {
                        Node::Expansion(pattern) => self.pack_length(pattern, scope)?.unwrap_or(0),
                        _ => 1,
                    };
                }
                write!(self, "{count}")
            }
            Node::Fold(operator, left, right) => self.fold(operator.symbol, left, right, scope),
            Node::Designated(designator, value) => {
                self.print(designator, scope)?;
                if let Node::Designated(..) = self.node(value) {
                    return self.print(value, scope);
                }
                self.write_str("=")?;
                self.operand(value, scope)
            }
            Node::Subobject { object, kind, offset } => {
                self.print(object, scope)?;
                self.between(".<", kind, " at offset ", scope)?;
                self.between("", offset, ">", scope)
            }
            Node::Requires { parameters, requirements } => {
                self.write_str("requires ")?;
                parameters.map_or(Ok(()), |_| self.list("(", parameters, ") ", scope))?;
                self.write_str("{")?;
                self.items(requirements)
                    .try_for_each(|item| self.between(" ", item, ";", scope))?;
                self.write_str(" }")
            }
            _ => Err(Error),
        }
    }

    fn fold(
        &mut self,
        sign: &str,
        left: Option<Id>,
        right: Option<Id>,
        scope: Scope<'_>,
    ) -> Result {
        // A pack is printed whole.
        let outer = self.pack_index.take();
        self.write_str("(")?;
        if let Some(left) = left {
            self.operand(left, scope)?;
            self.write_str(sign)?;
        }
        self.write_str("...")?;
        if let Some(right) = right {
            self.write_str(sign)?;
            self.operand(right, scope)?;
        }
        self.pack_index = outer;
        self.write_str(")")
    }

    /// In parentheses, unless it is a plain name.
    pub fn operand(&mut self, id: Id, scope: Scope<'_>) -> Result {
        match self.node(id) {
            Node::Identifier(_) | Node::Nested(..) | Node::Numbered(..) | Node::Braced(..) => {
                self.print(id, scope)
            }
            _ => self.between("(", id, ")", scope),
        }
    }

    fn literal(&mut self, kind: Id, value: &str, scope: Scope<'_>) -> Result {
        let (sign, digits) = value.strip_prefix('n').map_or(("", value), |digits| ("-", digits));
        let builtin = if let Node::Builtin(name) = self.node(kind) { name } else { "" };
        let suffix = match (builtin, value) {
            ("bool", "0") => return self.write_str("false"),
            ("bool", "1") => return self.write_str("true"),
            // These are the bits, not the number.
            ("float" | "double" | "long double", _) => return write!(self, "({builtin})[{value}]"),
            ("int", _) => "",
            ("unsigned int", _) => "u",
            ("long", _) => "l",
            ("unsigned long", _) => "ul",
            ("long long", _) => "ll",
            ("unsigned long long", _) => "ull",
            _ => self.between("(", kind, ")", scope).map(|()| "")?,
        };
        write!(self, "{sign}{digits}{suffix}")
    }
}
