//! Parsing templates' arguments, their parameters' declarations, and their constraints.

use super::parser::Parser;
use super::tree::{Id, List, Node};

impl<'a> Parser<'a, '_> {
    /// `name`, with the template arguments that follow, if any do.
    pub fn with_arguments(&mut self, name: Id) -> Option<Id> {
        if !self.eat("I") {
            return Some(name);
        }
        let outer = std::mem::take(&mut self.is_in_conversion);
        let arguments = self.list(Self::template_argument, Self::is_at_end_or_constraint);
        self.is_in_conversion = outer;
        let arguments = arguments?;
        // It tells overloads apart, and has no place in the name of an instance.
        self.constraint()?;
        self.expect("E")?;
        self.add(Node::Template(name, arguments))
    }

    fn is_at_end_or_constraint(&mut self) -> bool {
        matches!(self.peek(), [b'E' | b'Q', _])
    }

    pub fn template_argument(&mut self) -> Option<Id> {
        // Like the constraint, this only tells overloads apart.
        if self.is_at_declaration() {
            self.declaration()?;
        }
        match self.peek()[0] {
            b'L' => self.expression(),
            b'X' if self.eat("X") => self.expression().filter(|_| self.eat("E")),
            b'J' | b'I' => self.deeper(|parser| {
                let arguments = parser.take(1).and(parser.closed_list(Self::template_argument))?;
                parser.add(Node::Pack(arguments))
            }),
            _ => self.type_(),
        }
    }

    pub fn template_parameter(&mut self) -> Option<Id> {
        self.expect("T")?;
        let level = if self.eat("L") { self.index(10)? } else { 0 };
        let index = self.index(10)?;
        self.add(Node::Parameter { level, index })
    }

    fn is_at_declaration(&self) -> bool {
        matches!(self.peek(), [b'T', b'y' | b'k' | b'n' | b't' | b'p'])
    }

    /// Those that come next, which may be none.
    pub fn declarations(&mut self) -> Option<List> {
        self.list(Self::declaration, |parser| !parser.is_at_declaration())
    }

    /// Of a template parameter.
    fn declaration(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            let is_pack = parser.eat("Tp");
            let (prefix, kind) = match parser.take(2)? {
                "Ty" => ("$T", parser.add(Node::Identifier("typename"))?),
                "Tk" => ("$T", parser.name()?.0),
                "Tn" => ("$N", parser.type_()?),
                "Tt" => {
                    let parameters = parser.declarations()?;
                    parser.constraint()?;
                    parser.expect("E")?;
                    ("$TT", parser.enclosed(&("template<", "> class"), parameters)?)
                }
                _ => return None,
            };
            parser.add(Node::Declaration { kind, prefix, is_pack })
        })
    }

    /// The expression of a `requires` clause, if one comes next.
    pub fn constraint(&mut self) -> Option<Option<Id>> {
        if self.eat("Q") { self.expression().map(Some) } else { Some(None) }
    }

    /// What follows `rq` or, with parameters, `rQ`.
    pub fn requires_expression(&mut self, has_parameters: bool) -> Option<Node<'a>> {
        let mut parameters = None;
        if has_parameters {
            parameters = self.list(Self::type_, |parser| parser.eat("_"))?;
        }
        Some(Node::Requires { parameters, requirements: self.closed_list(Self::requirement)? })
    }

    fn requirement(&mut self) -> Option<Id> {
        let node = match self.take(1)? {
            "T" => Node::Prefixed("typename ", self.type_()?),
            "Q" => Node::Prefixed("requires ", self.expression()?),
            "X" => {
                let expression = self.expression()?;
                if !matches!(self.peek(), [b'N' | b'R', _]) {
                    return Some(expression);
                }
                let braces = if self.eat("N") { &("{", "} noexcept") } else { &("{", "}") };
                let alone = self.add(Node::Item(expression, None))?;
                let braced = self.enclosed(braces, Some(alone))?;
                if !self.eat("R") {
                    return Some(braced);
                }
                Node::Joined(braced, " -> ", self.name()?.0)
            }
            _ => return None,
        };
        self.add(node)
    }
}
