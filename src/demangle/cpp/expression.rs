//! Parsing the expressions in template arguments and `decltype`.

use super::parser::Parser;
use super::tree::{Id, Node};

impl<'a> Parser<'a, '_> {
    pub fn expression(&mut self) -> Option<Id> {
        self.deeper(|parser| match parser.peek() {
            [b'L', _] => parser.literal(),
            [b'T', _] => parser.template_parameter().and_then(|name| parser.with_arguments(name)),
            [b'0'..=b'9', _] | [b'o' | b'd', b'n'] => parser.unresolved_name(None),
            [b's', b'r'] => parser.scoped_name(),
            [b'f', b'p'] => parser.function_parameter(),
            [b'f', b'L'] if parser.rest.as_bytes().get(2).is_some_and(u8::is_ascii_digit) => {
                parser.function_parameter()
            }
            [b'u', _] => parser.builtin_call(),
            _ => parser.operation().and_then(|node| parser.add(node)),
        })
    }

    fn literal(&mut self) -> Option<Id> {
        self.expect("L")?;
        let literal = if self.eat("_Z") || self.eat("Z") {
            self.encoding()
        } else if self.rest.starts_with("Ul") {
            self.unqualified_name(None)
        } else {
            let (kind, value) = (self.type_()?, self.take_while(|&byte| byte != b'E')?);
            if value.is_empty() { Some(kind) } else { self.add(Node::Literal(kind, value)) }
        };
        literal.filter(|_| self.eat("E"))
    }

    fn function_parameter(&mut self) -> Option<Id> {
        if self.eat("fpT") {
            return self.add(Node::Identifier("this"));
        }
        if !self.eat("fp") {
            self.take(2).and(self.number()).and(self.expect("p"))?;
        }
        self.qualifiers(&["r", "V", "K"]);
        self.numbered("parm")
    }

    /// Such as `__is_same(T, int)`.
    fn builtin_call(&mut self) -> Option<Id> {
        let name = self.expect("u").and_then(|()| self.identifier())?;
        let arguments = self.closed_list(Self::template_argument)?;
        self.add(Node::Call(name, arguments))
    }

    fn scoped_name(&mut self) -> Option<Id> {
        self.expect("sr")?;
        // gcc writes a type where the ABI has a list of scopes, and both can begin with a digit.
        let by_the_abi = |parser: &mut Self| {
            let scope = parser.peek()[0].is_ascii_digit().then(|| parser.scopes(false))??;
            parser.peek()[0].is_ascii_digit().then(|| parser.unresolved_name(Some(scope)))?
        };
        self.attempt(by_the_abi).or_else(|| {
            let scope = self.type_()?;
            self.unresolved_name(Some(scope))
        })
    }

    fn unresolved_name(&mut self, scope: Option<Id>) -> Option<Id> {
        let name = if self.eat("dn") {
            let class =
                if self.peek()[0].is_ascii_digit() { self.identifier() } else { self.type_() };
            let name = self.add(Node::Destructor(class?))?;
            scope.map_or(Some(name), |scope| self.add(Node::Nested(scope, name)))?
        } else {
            self.eat("on");
            self.unqualified_name(scope)?
        };
        self.with_arguments(name)
    }

    fn operation(&mut self) -> Option<Node<'a>> {
        let Some(operator) = self.operator() else { return self.other_operation() };
        Some(match (operator.code, operator.operands) {
            ("cl", _) => Node::Call(self.expression()?, self.closed_list(Self::expression)?),
            ("nw" | "na", _) => self.new_expression()?,
            ("pp" | "mm", _) if !self.eat("_") => {
                Node::Binary(operator, self.expression()?, self.add(Node::Identifier(""))?)
            }
            (_, 0) => Node::NamedCast(operator, self.type_()?, self.expression()?),
            (_, 1) => Node::Unary(operator, self.expression()?),
            (_, 2) => Node::Binary(operator, self.expression()?, self.expression()?),
            _ => Node::Conditional(self.expression()?, self.expression()?, self.expression()?),
        })
    }

    fn other_operation(&mut self) -> Option<Node<'a>> {
        Some(match self.take(2)? {
            "gs" => Node::Prefixed("::", self.expression()?),
            "sp" => Node::Expansion(self.expression()?),
            "sZ" => Node::PackLength(self.expression()?),
            "sP" => Node::ArgumentCount(self.closed_list(Self::template_argument)?),
            "fl" => Node::Fold(self.operator()?, None, Some(self.expression()?)),
            "fr" => Node::Fold(self.operator()?, Some(self.expression()?), None),
            "fL" | "fR" => {
                Node::Fold(self.operator()?, Some(self.expression()?), Some(self.expression()?))
            }
            "rq" => self.requires_expression(false)?,
            "rQ" => self.requires_expression(true)?,
            code @ ("di" | "dx" | "dX") => {
                Node::Designated(self.designator(code)?, self.expression()?)
            }
            "so" => self.subobject()?,
            "mc" => {
                let cast = Node::Cast(self.type_()?, self.expression()?);
                self.offset().and(self.expect("E")).and(Some(cast))?
            }
            "cp" => Node::Call(self.expression()?, self.closed_list(Self::expression)?),
            "nx" => Node::Applied("noexcept", self.expression()?),
            "ti" => Node::Applied("typeid ", self.type_()?),
            "te" => Node::Applied("typeid ", self.expression()?),
            "st" => Node::Applied("sizeof ", self.type_()?),
            "at" => Node::Applied("alignof ", self.type_()?),
            "tr" => Node::Identifier("throw"),
            "il" => Node::Braced(None, self.closed_list(Self::expression)?),
            "tl" => Node::Braced(Some(self.type_()?), self.closed_list(Self::expression)?),
            "cv" => {
                let target = self.type_()?;
                Node::Cast(
                    target,
                    if self.eat("_") { self.sequence()? } else { self.expression()? },
                )
            }
            _ => return None,
        })
    }

    fn designator(&mut self, code: &str) -> Option<Id> {
        if code == "di" {
            return self.identifier().and_then(|field| self.add(Node::Prefixed(".", field)));
        }
        let mut index = self.expression()?;
        if code == "dX" {
            let last = self.expression()?;
            index = self.add(Node::Joined(index, " ... ", last))?;
        }
        let alone = self.add(Node::Item(index, None))?;
        self.enclosed(&("[", "]"), Some(alone))
    }

    fn subobject(&mut self) -> Option<Node<'a>> {
        let (kind, object, offset) = (self.type_()?, self.expression()?, self.offset()?);
        // Which members of unions lead to it, and whether the pointer is one past its end.
        self.take_while(|&byte| byte.is_ascii_digit() || byte == b'_')?;
        self.eat("p");
        self.expect("E").and(Some(Node::Subobject { object, kind, offset }))
    }

    /// In bytes. Zero is left out.
    fn offset(&mut self) -> Option<Id> {
        let sign = if self.eat("n") { "-" } else { "" };
        let digits = self.take_while(u8::is_ascii_digit)?;
        let digits = self.add(Node::Identifier(if digits.is_empty() { "0" } else { digits }))?;
        self.add(Node::Prefixed(sign, digits))
    }

    fn new_expression(&mut self) -> Option<Node<'a>> {
        let placement = self.list(Self::expression, |parser| parser.eat("_"))?;
        let mut made = self.type_()?;
        if !self.eat("E") {
            let initializer = match self.eat("pi") {
                true => self.sequence().and_then(|values| self.add(Node::Applied("", values)))?,
                false => self.expression()?,
            };
            made = self.add(Node::Joined(made, "", initializer))?;
        }
        if placement.is_none() {
            return Some(Node::Prefixed("new ", made));
        }
        let placement = self.add(Node::Sequence(placement))?;
        Some(Node::Joined(self.add(Node::Applied("new ", placement))?, " ", made))
    }

    fn sequence(&mut self) -> Option<Id> {
        let items = self.closed_list(Self::expression)?;
        self.add(Node::Sequence(items))
    }
}
