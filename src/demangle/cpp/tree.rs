//! A parsed name. A node refers only to earlier ones, and several may refer to the same.

use super::operators::Operator;

/// Enough for a name of some 5,000 bytes.
pub(super) const MAX_NODES: usize = 2048;
/// Enough for most names.
pub(super) const FEW_NODES: usize = 256;
/// Of the parser's and the printer's recursion. Real names reach a third of it.
pub(super) const MAX_DEPTH: u32 = 256;

/// The index of a node.
pub(super) type Id = u16;
/// The first [`Node::Item`] of a list, unless it is empty.
pub(super) type List = Option<Id>;

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Item(Id, List),

    Identifier(&'a str),
    /// `scope::name`
    Nested(Id, Id),
    /// `function()::name`
    Local(Id, Id),
    /// `name<arguments>`
    Template(Id, List),
    /// `name[abi:tag]`
    Tagged(Id, Id),
    /// One of the classes that have a two-letter name, in full and as its constructor.
    Standard(&'static (&'static str, &'static str)),
    Constructor(Id),
    Destructor(Id),
    Operator(&'static Operator),
    /// `operator type`
    Conversion(Id),
    /// `{lambda<declarations>(parameters)#number}`
    Lambda {
        declarations: List,
        parameters: List,
        number: u32,
    },
    /// Of a template parameter. In a lambda, its name is `prefix` and its index.
    Declaration {
        kind: Id,
        prefix: &'static str,
        is_pack: bool,
    },
    /// `outer.name`, or `outer:name` for a partition.
    Module {
        outer: Option<Id>,
        name: Id,
        is_partition: bool,
    },
    /// A name, and what is printed after it, as in `name@module`.
    Marked(Id, &'static str, Option<Id>),
    /// `{what#number}`
    Numbered(&'static str, u32),
    /// A list between two pieces of text, as in `[a, b]`.
    Enclosed(&'static (&'static str, &'static str), List),
    /// A name with its [`Node::Function`].
    Signature(Id, Id),
    /// Words such as `vtable for `, and what they are about.
    Prefixed(&'static str, Id),
    /// The first, the words, and the second.
    Joined(Id, &'static str, Id),
    /// An object that lives as long as this reference to it, and its number.
    Temporary(Id, u32),
    /// `function [clone .suffix]`
    Clone(Id, &'a str),

    Builtin(&'static str),
    Qualified(Id, Qualifiers),
    Pointer(Id),
    Reference {
        to: Id,
        is_rvalue: bool,
    },
    MemberPointer {
        class: Id,
        member: Id,
    },
    Function {
        result: Option<Id>,
        parameters: List,
        qualifiers: Qualifiers,
        /// `noexcept(condition)` or `throw(types)`
        exceptions: Option<Id>,
        /// What follows `requires`.
        constraint: Option<Id>,
    },
    Array {
        element: Id,
        length: Option<Id>,
    },
    /// The words, and their operand in parentheses, as in `decltype (x)`.
    Applied(&'static str, Id),
    /// The argument with this index, of the template in whose signature it is printed. At a
    /// higher level, it is a parameter of a template within that one.
    Parameter {
        level: u32,
        index: u32,
    },
    /// The arguments of a variadic parameter.
    Pack(List),
    /// A pattern, once for each argument of the packs in it.
    Expansion(Id),

    Literal(Id, &'a str),
    Unary(&'static Operator, Id),
    Binary(&'static Operator, Id, Id),
    Conditional(Id, Id, Id),
    Call(Id, List),
    /// `(type)operand`
    Cast(Id, Id),
    /// `static_cast<type>(operand)` and its kin.
    NamedCast(&'static Operator, Id, Id),
    /// `a, b`
    Sequence(List),
    /// `type{items}`
    Braced(Option<Id>, List),
    /// `sizeof...`, which is printed as its value.
    PackLength(Id),
    /// The same, of a pack whose arguments are known but for the expansions among them.
    ArgumentCount(List),
    /// `(left + ... + right)`, of which one side may be missing.
    Fold(&'static Operator, Option<Id>, Option<Id>),
    /// `.field=value` or `[index]=value`
    Designated(Id, Id),
    /// `object.<type at offset bytes>`
    Subobject {
        object: Id,
        kind: Id,
        offset: Id,
    },
    /// `requires (parameters) { requirements; }`
    Requires {
        parameters: List,
        requirements: List,
    },
}

/// A bit for each of [`Self::WORDS`].
#[derive(Clone, Copy, Default)]
pub(super) struct Qualifiers(pub u8);

impl Qualifiers {
    /// As mangled and as printed, in the order of printing.
    pub const WORDS: [(&'static str, &'static str); 8] = [
        ("Dx", " transaction_safe"),
        ("Do", " noexcept"),
        ("K", " const"),
        ("V", " volatile"),
        ("r", " restrict"),
        ("R", " &"),
        ("O", " &&"),
        // The first parameter is `this`, and says so itself.
        ("H", ""),
    ];

    pub fn has(self, code: &str) -> bool {
        self.with(code).0 == self.0
    }

    pub fn with(self, code: &str) -> Self {
        let bit = Self::WORDS.iter().position(|&(mangled, _)| mangled == code);
        Self(self.0 | bit.map_or(0, |bit| 1 << bit))
    }
}

/// The nodes in a list.
pub(super) fn items(nodes: &[Node<'_>], mut list: List) -> impl Iterator<Item = Id> {
    std::iter::from_fn(move || {
        let Node::Item(item, rest) = nodes[usize::from(list?)] else { return None };
        list = rest;
        Some(item)
    })
}
