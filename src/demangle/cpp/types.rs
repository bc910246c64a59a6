//! Parsing types.

use super::parser::Parser;
use super::tree::{Id, List, Node, Qualifiers};

#[rustfmt::skip]
const BUILTINS: &[(&str, &str)] = &[
    ("v", "void"), ("b", "bool"), ("z", "..."), ("w", "wchar_t"),
    ("c", "char"), ("a", "signed char"), ("h", "unsigned char"),
    ("s", "short"), ("t", "unsigned short"), ("i", "int"), ("j", "unsigned int"),
    ("l", "long"), ("m", "unsigned long"), ("x", "long long"), ("y", "unsigned long long"),
    ("n", "__int128"), ("o", "unsigned __int128"),
    ("f", "float"), ("d", "double"), ("e", "long double"), ("g", "__float128"),
    ("Du", "char8_t"), ("Ds", "char16_t"), ("Di", "char32_t"),
    ("Df", "decimal32"), ("Dd", "decimal64"), ("De", "decimal128"), ("Dh", "half"),
    ("DF16_", "_Float16"), ("DF32_", "_Float32"), ("DF64_", "_Float64"), ("DF128_", "_Float128"),
    ("DF32x", "_Float32x"), ("DF64x", "_Float64x"), ("DF16b", "std::bfloat16_t"),
    ("Da", "auto"), ("Dc", "decltype(auto)"), ("Dn", "decltype(nullptr)"),
];

impl Parser<'_, '_> {
    pub fn type_(&mut self) -> Option<Id> {
        if let Some(name) = self.eat_any(BUILTINS) {
            return self.add(Node::Builtin(name));
        }
        self.deeper(|parser| {
            let new = match parser.peek() {
                [b'S', second] if second != b't' => {
                    let known = parser.take(1).and_then(|_| parser.substitution())?;
                    if parser.is_module(known) {
                        let name = parser.unqualified_name(Some(known))?;
                        if parser.peek()[0] == b'I' {
                            parser.remember(name)?;
                        }
                        parser.with_arguments(name)?
                    } else if parser.peek()[0] == b'I' {
                        parser.with_arguments(known)?
                    } else {
                        return Some(known);
                    }
                }
                [b'T', b's' | b'u' | b'e'] => {
                    let keyword =
                        parser.eat_any(&[("Ts", "struct "), ("Tu", "union "), ("Te", "enum ")])?;
                    let name = parser.name()?.0;
                    parser.add(Node::Prefixed(keyword, name))?
                }
                [b'T', _] => {
                    let mut parameter = parser.template_parameter()?;
                    if parser.peek()[0] == b'I' && !parser.is_in_conversion {
                        parser.remember(parameter)?;
                        parameter = parser.with_arguments(parameter)?;
                    }
                    parameter
                }
                [b'S' | b'N' | b'Z' | b'W' | b'0'..=b'9', _] => parser.name()?.0,
                [b'D', b't' | b'T'] => parser.decltype()?,
                [b'r' | b'V' | b'K' | b'F', _] | [b'D', b'o' | b'O' | b'w' | b'x'] => {
                    parser.qualified_type()?
                }
                _ => parser.compound_type()?,
            };
            parser.remember(new)
        })
    }

    fn qualified_type(&mut self) -> Option<Id> {
        let mut qualifiers = self.qualifiers(&["r", "V", "K", "Do"]);
        let exceptions = self.exceptions()?;
        qualifiers.0 |= self.qualifiers(&["Dx"]).0;
        if !self.eat("F") {
            let inner = self.type_()?;
            return self.add(Node::Qualified(inner, qualifiers));
        }
        // `extern "C"` is not printed.
        self.eat("Y");
        let (result, parameters) = (Some(self.type_()?), self.parameters()?);
        qualifiers.0 |= self.qualifiers(&["R", "O"]).0;
        self.expect("E")?;
        self.add(Node::Function { result, parameters, qualifiers, exceptions, constraint: None })
    }

    /// A function type's `noexcept(condition)` or `throw(types)`, if one comes next.
    fn exceptions(&mut self) -> Option<Option<Id>> {
        let (around, items) = if self.eat("DO") {
            (&(" noexcept(", ")"), self.closed_list(Self::expression)?)
        } else if self.eat("Dw") {
            (&(" throw(", ")"), self.closed_list(Self::type_)?)
        } else {
            return Some(None);
        };
        self.enclosed(around, items).map(Some)
    }

    fn compound_type(&mut self) -> Option<Id> {
        let code = self.take(if self.peek()[0] == b'D' { 2 } else { 1 })?;
        let node = match code {
            "P" => Node::Pointer(self.type_()?),
            "R" | "O" => Node::Reference { to: self.type_()?, is_rvalue: code == "O" },
            "M" => Node::MemberPointer { class: self.type_()?, member: self.type_()? },
            "C" => Node::Joined(self.type_()?, " ", self.add(Node::Builtin("_Complex"))?),
            "G" => Node::Joined(self.type_()?, " ", self.add(Node::Builtin("_Imaginary"))?),
            "A" => {
                let length = if self.eat("_") { None } else { Some(self.length()?) };
                Node::Array { length, element: self.type_()? }
            }
            "Dv" => {
                self.eat("_");
                let length = self.length()?;
                Node::Joined(self.type_()?, " ", self.add(Node::Applied("__vector", length))?)
            }
            "DB" => Node::Applied("_BitInt", self.length()?),
            "DU" => Node::Applied("unsigned _BitInt", self.length()?),
            "Dk" => Node::Marked(self.name()?.0, " auto", None),
            "DK" => Node::Marked(self.name()?.0, " decltype(auto)", None),
            "Dp" => Node::Expansion(self.type_()?),
            "u" => return self.identifier().and_then(|name| self.with_arguments(name)),
            "U" => {
                let qualifier = self.identifier().and_then(|name| self.with_arguments(name))?;
                Node::Joined(self.type_()?, " ", qualifier)
            }
            _ => return None,
        };
        self.add(node)
    }

    fn length(&mut self) -> Option<Id> {
        let length = match self.take_while(u8::is_ascii_digit)? {
            "" => self.expression(),
            digits => self.add(Node::Identifier(digits)),
        };
        length.filter(|_| self.eat("_"))
    }

    /// Those of `codes` that come next, in that order.
    pub fn qualifiers(&mut self, codes: &[&str]) -> Qualifiers {
        let found = codes.iter().filter(|code| self.eat(code));
        found.fold(Qualifiers::default(), |all, code| all.with(code))
    }

    /// A function's, of which a lone `void` is none.
    pub fn parameters(&mut self) -> Option<List> {
        if self.eat("v") {
            return Some(None);
        }
        let is_over = |parser: &mut Self| {
            matches!(parser.peek(), [0 | b'E' | b'.' | b'Q', _] | [b'R' | b'O', b'E'])
        };
        self.list(Self::type_, is_over).filter(Option::is_some)
    }

    pub fn decltype(&mut self) -> Option<Id> {
        let operand = self.take(2).and_then(|_| self.expression())?;
        self.expect("E")?;
        self.add(Node::Applied("decltype ", operand))
    }
}
