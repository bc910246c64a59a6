//! The parser's state, and the pieces of which every production is made. `None` is a name that is
//! malformed, too large, or of a kind that is not known here.

use super::operators::{OPERATORS, Operator};
use super::tree::{Id, List, MAX_DEPTH, Node};

pub(super) struct Parser<'a, 'b> {
    pub rest: &'a str,
    nodes: &'b mut [Node<'a>],
    node_count: usize,
    /// What `S_`, `S0_` and so on stand for.
    substitutions: &'b mut [Id],
    substitution_count: usize,
    depth: u32,
    /// In `operator T<int>`, the arguments are the operator's and not the parameter's.
    pub is_in_conversion: bool,
}

impl<'a, 'b> Parser<'a, 'b> {
    pub fn new(rest: &'a str, nodes: &'b mut [Node<'a>], substitutions: &'b mut [Id]) -> Self {
        Self {
            rest,
            nodes,
            node_count: 0,
            substitutions,
            substitution_count: 0,
            depth: 0,
            is_in_conversion: false,
        }
    }

    pub fn node(&self, id: Id) -> Node<'a> {
        self.nodes[usize::from(id)]
    }

    pub fn add(&mut self, node: Node<'a>) -> Option<Id> {
        *self.nodes.get_mut(self.node_count)? = node;
        self.node_count += 1;
        Some(self.node_count as Id - 1)
    }

    pub fn enclosed(&mut self, around: &'static (&str, &str), items: List) -> Option<Id> {
        self.add(Node::Enclosed(around, items))
    }

    /// Whether a failure may be for want of room.
    pub fn is_full(&self) -> bool {
        self.node_count == self.nodes.len() || self.substitution_count == self.substitutions.len()
    }

    /// Makes a node the next that a substitution can stand for.
    pub fn remember(&mut self, id: Id) -> Option<Id> {
        *self.substitutions.get_mut(self.substitution_count)? = id;
        self.substitution_count += 1;
        Some(id)
    }

    /// Every cycle of productions passes through here.
    pub fn deeper(&mut self, parse: impl FnOnce(&mut Self) -> Option<Id>) -> Option<Id> {
        self.depth += 1;
        let id = if self.depth < MAX_DEPTH / 2 { parse(self) } else { None };
        self.depth -= 1;
        id
    }

    /// Parses with `parse` or, if that fails, leaves everything as it was.
    pub fn attempt(&mut self, parse: impl FnOnce(&mut Self) -> Option<Id>) -> Option<Id> {
        // Its nodes stay, so that attempts within attempts run out of room and not of time.
        let (rest, substitutions) = (self.rest, self.substitution_count);
        parse(self).or_else(|| {
            self.rest = rest;
            self.substitution_count = substitutions;
            None
        })
    }

    /// The next two bytes, with zeros past the end.
    pub fn peek(&self) -> [u8; 2] {
        [0, 1].map(|index| self.rest.as_bytes().get(index).copied().unwrap_or(0))
    }

    pub fn eat(&mut self, code: &str) -> bool {
        self.rest.strip_prefix(code).inspect(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, code: &str) -> Option<()> {
        self.eat(code).then_some(())
    }

    /// The value for whichever code in `table` comes next.
    pub fn eat_any<T>(&mut self, table: &'static [(&str, T)]) -> Option<&'static T> {
        table.iter().find(|(code, _)| self.eat(code)).map(|(_, value)| value)
    }

    pub fn take(&mut self, len: usize) -> Option<&'a str> {
        let taken;
        (taken, self.rest) = self.rest.split_at_checked(len)?;
        Some(taken)
    }

    pub fn take_while(&mut self, belongs: impl Fn(&u8) -> bool) -> Option<&'a str> {
        self.take(self.rest.bytes().take_while(belongs).count())
    }

    pub fn number(&mut self) -> Option<u32> {
        self.take_while(u8::is_ascii_digit)?.parse().ok()
    }

    /// `_` is 0, `0_` is 1, and so on.
    pub fn index(&mut self, radix: u32) -> Option<u32> {
        let digits = self.take_while(|&byte| char::from(byte).is_digit(radix))?;
        self.expect("_")?;
        match digits {
            "" => Some(0),
            _ => Some(u32::from(u16::from_str_radix(digits, radix).ok()?) + 1),
        }
    }

    pub fn operator(&mut self) -> Option<&'static Operator> {
        OPERATORS.iter().find(|operator| self.eat(operator.code))
    }

    /// Items for as long as `is_over` says no.
    pub fn list(
        &mut self,
        item: fn(&mut Self) -> Option<Id>,
        is_over: fn(&mut Self) -> bool,
    ) -> Option<List> {
        let (mut first, mut last) = (None, None::<Id>);
        while !is_over(self) {
            let item = item(self)?;
            let cell = self.add(Node::Item(item, None))?;
            match last.replace(cell).map(|last| &mut self.nodes[usize::from(last)]) {
                Some(Node::Item(_, rest)) => *rest = Some(cell),
                _ => first = Some(cell),
            }
        }
        Some(first)
    }

    /// Items up to an `E`.
    pub fn closed_list(&mut self, item: fn(&mut Self) -> Option<Id>) -> Option<List> {
        self.list(item, |parser| parser.eat("E"))
    }

    /// What follows an `S`.
    pub fn substitution(&mut self) -> Option<Id> {
        #[rustfmt::skip]
        const STANDARD: &[(&str, (&str, &str))] = &[
            ("t", ("std", "std")),
            ("a", ("std::allocator", "allocator")),
            ("b", ("std::basic_string", "basic_string")),
            ("s", ("std::basic_string<char, std::char_traits<char>, std::allocator<char> >", "basic_string")),
            ("i", ("std::basic_istream<char, std::char_traits<char> >", "basic_istream")),
            ("o", ("std::basic_ostream<char, std::char_traits<char> >", "basic_ostream")),
            ("d", ("std::basic_iostream<char, std::char_traits<char> >", "basic_iostream")),
        ];
        match self.eat_any(STANDARD) {
            Some(names) => self.add(Node::Standard(names)),
            None => {
                let index = self.index(36)? as usize;
                self.substitutions[..self.substitution_count].get(index).copied()
            }
        }
    }
}
