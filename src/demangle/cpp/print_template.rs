//! Printing template parameters that stand for no argument: a lambda's, and a constraint's.

use std::fmt::{Result, Write};

use super::print::{Printer, Scope, Spelling};
use super::tree::{Id, List, Node};

impl Printer<'_> {
    /// `{lambda<declarations>(parameters)`
    pub fn lambda(&mut self, declarations: List, parameters: List, scope: Scope<'_>) -> Result {
        let outer = std::mem::replace(&mut self.spelling, Spelling::Declared(declarations));
        self.write_str("{lambda")?;
        for (index, declaration) in (0..).zip(self.items(declarations)) {
            self.between(if index == 0 { "<" } else { ", " }, declaration, " ", scope)?;
            self.parameter(0, index)?;
        }
        self.list(if declarations.is_some() { ">(" } else { "(" }, parameters, ")", scope)?;
        self.spelling = outer;
        Ok(())
    }

    pub fn parameter(&mut self, level: u32, index: u32) -> Result {
        if let Spelling::Declared(declarations) = self.spelling {
            return match self.items(declarations).nth(index as usize).map(|id| self.node(id)) {
                Some(Node::Declaration { prefix, .. }) => write!(self, "{prefix}{index}"),
                _ => write!(self, "auto:{}", index + 1),
            };
        }
        self.write_str("T")?;
        level.checked_sub(1).map_or(Ok(()), |level| write!(self, "L{level}_"))?;
        index.checked_sub(1).map_or(Ok(()), |index| write!(self, "{index}"))
    }

    /// The `requires` clause of the function called `name`.
    pub fn constraint(&mut self, name: Id, constraint: Id, scope: Scope<'_>) -> Result {
        // A constraint counts from the outermost template. If that is a class, it may be a partial
        // specialization, whose parameters are not the arguments in its name.
        let is_outermost =
            matches!(self.node(name), Node::Template(inner, _) if !self.is_in_template(inner));
        self.spelling = if is_outermost { Spelling::Argument } else { Spelling::Placeholder };
        self.between(" requires ", constraint, "", scope)
    }

    fn is_in_template(&self, mut name: Id) -> bool {
        loop {
            name = match self.node(name) {
                Node::Nested(scope, _) | Node::Tagged(scope, _) => scope,
                Node::Template(..) | Node::Local(..) => return true,
                _ => return false,
            }
        }
    }
}
