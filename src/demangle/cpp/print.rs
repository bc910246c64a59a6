//! Printing names, and finding what template parameters stand for.

use std::fmt::{self, Error, Result, Write};

use super::tree::{Id, List, MAX_DEPTH, Node, items};

/// Substitutions let a short name stand for an enormous one, so each node visited and each byte
/// written is counted.
const MAX_WORK: usize = 1 << 19;

pub(super) fn print(nodes: &[Node<'_>], root: Id, out: &mut dyn Write) -> Result {
    let mut printer = Printer {
        nodes,
        out,
        last: 0,
        owes_comma: false,
        depth: 0,
        work: 0,
        pack_index: None,
        named_template: None,
        spelling: Spelling::Argument,
    };
    printer.print(root, None)
}

/// The arguments of the template in whose signature a node is printed.
pub(super) type Scope<'s> = Option<&'s Arguments<'s>>;

pub(super) struct Arguments<'s> {
    list: List,
    /// In which the arguments themselves are printed.
    outer: Scope<'s>,
}

/// How template parameters are printed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    /// As the arguments that they stand for.
    Argument,
    /// By a lambda's declarations, and as `auto:N` past the last of them.
    Declared(List),
    /// As `T`, `T0` and so on.
    Placeholder,
}

pub(super) struct Printer<'a> {
    nodes: &'a [Node<'a>],
    out: &'a mut dyn Write,
    pub last: u8,
    /// An item may turn out to be an empty pack, so its comma waits for its first byte.
    owes_comma: bool,
    depth: u32,
    work: usize,
    /// Which argument of each pack the expansion in progress is at.
    pub pack_index: Option<usize>,
    /// The arguments of the template whose name is being printed.
    named_template: List,
    pub spelling: Spelling,
}

impl Write for Printer<'_> {
    fn write_str(&mut self, text: &str) -> Result {
        let Some(&last) = text.as_bytes().last() else { return Ok(()) };
        if std::mem::take(&mut self.owes_comma) {
            self.out.write_str(", ")?;
        }
        (self.last, self.work) = (last, self.work + text.len());
        if self.work >= MAX_WORK {
            return Err(Error);
        }
        self.out.write_str(text)
    }
}

impl<'a> Printer<'a> {
    pub fn node(&self, id: Id) -> Node<'a> {
        self.nodes[usize::from(id)]
    }

    pub fn items(&self, list: List) -> impl Iterator<Item = Id> + use<'a> {
        items(self.nodes, list)
    }

    /// Every recursion passes through here.
    pub fn deeper<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> std::result::Result<T, Error>,
    ) -> std::result::Result<T, Error> {
        (self.depth, self.work) = (self.depth + 1, self.work + 1);
        let has_room = self.depth < MAX_DEPTH && self.work < MAX_WORK;
        let result = if has_room { work(self) } else { Err(Error) };
        self.depth -= 1;
        result
    }

    pub fn print(&mut self, id: Id, scope: Scope<'_>) -> Result {
        if let Node::Identifier(text) = self.node(id) {
            return self.write_str(text);
        }
        self.before_name(id, scope)?;
        if self.goes_around_name(id, scope) { self.after_name(id, scope) } else { Ok(()) }
    }

    pub fn between(&mut self, open: &str, id: Id, close: &str, scope: Scope<'_>) -> Result {
        self.write_str(open)?;
        self.print(id, scope)?;
        self.write_str(close)
    }

    pub fn list(&mut self, open: &str, list: List, close: &str, scope: Scope<'_>) -> Result {
        self.write_str(open)?;
        self.separated(items(self.nodes, list), |printer, item| printer.print(item, scope))?;
        self.write_str(close)
    }

    fn separated<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        mut print: impl FnMut(&mut Self, T) -> Result,
    ) -> Result {
        let mut has_printed = false;
        for item in items {
            let (last, owed) = (std::mem::take(&mut self.last), self.owes_comma);
            self.owes_comma |= has_printed;
            print(self, item)?;
            if self.last == 0 || self.owes_comma {
                // After a comma that it took back, c++filt puts no space between two `>`.
                (self.last, self.owes_comma) = (if has_printed { b' ' } else { last }, owed);
            } else {
                has_printed = true;
            }
        }
        Ok(())
    }

    /// The argument that a node stands for if it is a parameter, and else the node.
    pub fn resolve<'s>(&self, mut id: Id, mut scope: Scope<'s>) -> Option<(Id, Scope<'s>)> {
        while let (Node::Parameter { level: 0, index }, Spelling::Argument) =
            (self.node(id), self.spelling)
        {
            (id, scope) = (items(self.nodes, scope?.list).nth(index as usize)?, scope?.outer);
            if let (Node::Pack(pack), Some(index)) = (self.node(id), self.pack_index) {
                id = items(self.nodes, pack).nth(index)?;
            }
        }
        Some((id, scope))
    }

    /// Prints any node but the types that go around a name.
    pub fn plain(&mut self, id: Id, scope: Scope<'_>) -> Result {
        match self.node(id) {
            Node::Identifier(text) | Node::Builtin(text) | Node::Standard(&(text, _)) => {
                self.write_str(text)
            }
            Node::Nested(outer, name) => self.joined(outer, "::", name, scope),
            Node::Joined(first, words, second) => self.joined(first, words, second, scope),
            Node::Local(function, name) => {
                match self.node(function) {
                    Node::Signature(name, function) => self.signature(name, function, false, scope),
                    _ => self.print(function, scope),
                }?;
                self.between("::", name, "", scope)
            }
            Node::Template(name, arguments) => self.template(name, arguments, scope),
            Node::Tagged(name, tag) => {
                self.print(name, scope)?;
                self.between("[abi:", tag, "]", scope)
            }
            Node::Constructor(class) => self.print(class, scope),
            Node::Destructor(class) => self.between("~", class, "", scope),
            Node::Operator(operator) => {
                let is_word = operator.symbol.starts_with(char::is_alphabetic);
                write!(self, "operator{}{}", if is_word { " " } else { "" }, operator.symbol.trim())
            }
            Node::Conversion(target) => {
                let own =
                    self.named_template.map(|list| Arguments { list: Some(list), outer: scope });
                self.between("operator ", target, "", own.as_ref().or(scope))
            }
            Node::Lambda { declarations, parameters, number } => {
                self.lambda(declarations, parameters, scope)?;
                write!(self, "#{number}}}")
            }
            Node::Declaration { kind, is_pack, .. } => {
                self.between("", kind, if is_pack { "..." } else { "" }, scope)
            }
            Node::Parameter { level, index } => self.parameter(level, index),
            Node::Module { outer: None, name, .. } => self.print(name, scope),
            Node::Module { outer: Some(outer), name, is_partition } => {
                self.joined(outer, if is_partition { ":" } else { "." }, name, scope)
            }
            Node::Marked(name, mark, more) => {
                self.between("", name, mark, scope)?;
                more.map_or(Ok(()), |more| self.print(more, scope))
            }
            Node::Numbered(what, number) => write!(self, "{{{what}#{number}}}"),
            Node::Enclosed(&(open, close), items) => self.list(open, items, close, scope),
            Node::Signature(name, function) => self.signature(name, function, true, scope),
            Node::Prefixed(words, subject) => self.between(words, subject, "", scope),
            Node::Temporary(reference, number) => {
                write!(self, "reference temporary #{number} for ")?;
                self.print(reference, scope)
            }
            Node::Clone(function, suffix) => {
                self.print(function, scope)?;
                write!(self, " [clone {suffix}]")
            }
            Node::Applied(words, operand) => {
                self.write_str(words)?;
                self.between("(", operand, ")", scope)
            }
            Node::Pack(list) | Node::Sequence(list) => self.list("", list, "", scope),
            Node::Expansion(pattern) => self.expansion(pattern, scope),
            _ => self.expression(id, scope),
        }
    }

    fn joined(&mut self, first: Id, words: &str, second: Id, scope: Scope<'_>) -> Result {
        self.print(first, scope)?;
        self.between(words, second, "", scope)
    }

    fn template(&mut self, name: Id, arguments: List, scope: Scope<'_>) -> Result {
        let outer = std::mem::replace(&mut self.named_template, arguments);
        self.print(name, scope)?;
        self.named_template = outer;
        self.list(if self.last == b'<' { " <" } else { "<" }, arguments, "", scope)?;
        self.write_str(if self.last == b'>' { " >" } else { ">" })
    }

    fn signature(&mut self, name: Id, function: Id, with_result: bool, outer: Scope<'_>) -> Result {
        let mut entity = name;
        while let Node::Local(_, inner) = self.node(entity) {
            entity = inner;
        }
        let own = match self.node(entity) {
            Node::Template(_, list) => Some(Arguments { list, outer }),
            _ => None,
        };
        let scope = own.as_ref().or(outer);
        let Node::Function { result, constraint, .. } = self.node(function) else {
            return Err(Error);
        };
        let result = result.filter(|_| with_result);
        let around =
            (self.pack_index.take(), std::mem::replace(&mut self.spelling, Spelling::Argument));
        self.before_function(result, scope)?;
        self.print(name, outer)?;
        self.after_function(result, function, scope)?;
        // A function that is only the scope of a name is shown briefly.
        let constraint = constraint.filter(|_| with_result);
        constraint.map_or(Ok(()), |constraint| self.constraint(name, constraint, scope))?;
        (self.pack_index, self.spelling) = around;
        Ok(())
    }

    fn expansion(&mut self, pattern: Id, scope: Scope<'_>) -> Result {
        let Some(length) = self.pack_length(pattern, scope)? else {
            self.operand(pattern, scope)?;
            return self.write_str("...");
        };
        let outer = self.pack_index;
        self.separated(0..length, |printer, index| {
            printer.pack_index = Some(index);
            printer.print(pattern, scope)
        })?;
        self.pack_index = outer;
        Ok(())
    }

    /// The length of the first pack that a pattern mentions.
    pub fn pack_length(
        &mut self,
        pattern: Id,
        scope: Scope<'_>,
    ) -> std::result::Result<Option<usize>, fmt::Error> {
        use Node::*;
        let parts = match self.node(pattern) {
            Parameter { level: 0, index } if self.spelling == Spelling::Argument => {
                let argument = items(self.nodes, scope.ok_or(Error)?.list).nth(index as usize);
                let Some(Pack(pack)) = argument.map(|id| self.node(id)) else { return Ok(None) };
                return Ok(Some(items(self.nodes, pack).count()));
            }
            Qualified(a, _) | Pointer(a) | Reference { to: a, .. } | Prefixed(_, a) => {
                [Some(a), None]
            }
            Applied(_, a) | Unary(_, a) | Literal(a, _) | Conversion(a) => [Some(a), None],
            Designated(a, b)
            | Nested(a, b)
            | Joined(a, _, b)
            | MemberPointer { class: a, member: b } => [Some(a), Some(b)],
            Binary(_, a, b) | Cast(a, b) | NamedCast(_, a, b) | Conditional(a, b, _) => {
                [Some(a), Some(b)]
            }
            Item(a, b) | Template(a, b) | Call(a, b) | Array { element: a, length: b } => {
                [Some(a), b]
            }
            Function { result: a, parameters: b, .. } | Braced(a, b) => [a, b],
            Pack(a) | Sequence(a) | Enclosed(_, a) => [a, None],
            _ => [None, None],
        };
        for part in parts.into_iter().flatten() {
            if let Some(length) = self.deeper(|printer| printer.pack_length(part, scope))? {
                return Ok(Some(length));
            }
        }
        Ok(None)
    }
}
