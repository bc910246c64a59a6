//! Parsing whole symbols, and the names in them.

use super::parser::Parser;
use super::tree::{Id, Node, Qualifiers};

impl Parser<'_, '_> {
    /// All that follows `_Z`.
    pub fn symbol(&mut self) -> Option<Id> {
        let mut symbol = self.encoding()?;
        while !self.rest.is_empty() {
            // A word, and any numbers after it: `.isra.0`.
            let start = self.rest;
            self.expect(".")?;
            self.take_while(|&byte| byte.is_ascii_alphanumeric() || byte == b'_')
                .filter(|word| !word.is_empty())?;
            while matches!(self.peek(), [b'.', b'0'..=b'9']) && self.eat(".") {
                self.take_while(u8::is_ascii_digit)?;
            }
            symbol = self.add(Node::Clone(symbol, &start[..start.len() - self.rest.len()]))?;
        }
        Some(symbol)
    }

    /// A function with its signature, a variable, or something that the compiler made for one.
    pub fn encoding(&mut self) -> Option<Id> {
        self.deeper(|parser| {
            if matches!(parser.peek(), [b'T' | b'G', _]) {
                return parser.special_name();
            }
            let (name, qualifiers) = parser.name()?;
            if matches!(parser.peek(), [0 | b'E' | b'.', _]) {
                return Some(name);
            }
            let conditions = if parser.eat("Ua9enable_ifI") {
                parser.closed_list(Self::template_argument)?
            } else {
                None
            };
            let result = if parser.has_result(name) { Some(parser.type_()?) } else { None };
            let parameters = parser.parameters()?;
            let (exceptions, constraint) = (None, parser.constraint()?);
            let function = parser.add(Node::Function {
                result,
                parameters,
                qualifiers,
                exceptions,
                constraint,
            })?;
            let signature = parser.add(Node::Signature(name, function))?;
            if conditions.is_none() {
                return Some(signature);
            }
            let attribute = parser.enclosed(&("[enable_if:", "]"), conditions)?;
            parser.add(Node::Joined(signature, " ", attribute))
        })
    }

    /// Only templates have their result mangled, and not those that have none in the source.
    fn has_result(&self, mut name: Id) -> bool {
        let mut is_template = false;
        loop {
            name = match self.node(name) {
                Node::Template(inner, _) => {
                    is_template = true;
                    inner
                }
                Node::Local(_, inner)
                | Node::Nested(_, inner)
                | Node::Tagged(inner, _)
                | Node::Marked(inner, ..) => inner,
                Node::Constructor(_) | Node::Destructor(_) | Node::Conversion(_) => return false,
                _ => return is_template,
            }
        }
    }

    fn special_name(&mut self) -> Option<Id> {
        let (words, subject) = match self.take(2)? {
            "TV" => ("vtable for ", self.type_()?),
            "TT" => ("VTT for ", self.type_()?),
            "TI" => ("typeinfo for ", self.type_()?),
            "TS" => ("typeinfo name for ", self.type_()?),
            "TH" => ("TLS init function for ", self.name()?.0),
            "TW" => ("TLS wrapper function for ", self.name()?.0),
            "TA" => ("template parameter object for ", self.template_argument()?),
            "GV" => ("guard variable for ", self.name()?.0),
            "GI" => ("initializer for module ", self.module(None)??),
            "GA" => ("hidden alias for ", self.encoding()?),
            "GT" if self.eat("t") => ("transaction clone for ", self.encoding()?),
            "GT" if self.eat("n") => ("non-transaction clone for ", self.encoding()?),
            "Th" => ("non-virtual thunk to ", self.skip_offsets(1)?.encoding()?),
            "Tv" => ("virtual thunk to ", self.skip_offsets(2)?.encoding()?),
            "Tc" => {
                for _ in 0..2 {
                    let count = *self.eat_any(&[("h", 1), ("v", 2)])?;
                    self.skip_offsets(count)?;
                }
                ("covariant return thunk to ", self.encoding()?)
            }
            "TC" => {
                let (derived, base) = (self.type_()?, self.skip_offsets(1)?.type_()?);
                ("construction vtable for ", self.add(Node::Joined(base, "-in-", derived))?)
            }
            "GR" => {
                let name = self.name()?.0;
                let number = self.index(36)?;
                return self.add(Node::Temporary(name, number));
            }
            _ => return None,
        };
        self.add(Node::Prefixed(words, subject))
    }

    fn skip_offsets(&mut self, count: usize) -> Option<&mut Self> {
        for _ in 0..count {
            self.eat("n");
            self.number()?;
            self.expect("_")?;
        }
        Some(self)
    }

    /// A name, and the qualifiers of the method that it may be.
    pub fn name(&mut self) -> Option<(Id, Qualifiers)> {
        if self.eat("N") {
            let qualifiers = self.qualifiers(&["H", "r", "V", "K", "R", "O"]);
            return Some((self.scopes(true)?, qualifiers));
        }
        if self.eat("Z") {
            return self.local_name();
        }
        let is_substituted = matches!(self.peek(), [b'S', second] if second != b't');
        let scope = if self.eat("S") { Some(self.substitution()?) } else { None };
        let is_substituted = is_substituted && !self.is_module(scope?);
        let name = if is_substituted { scope? } else { self.unqualified_name(scope)? };
        if self.peek()[0] == b'I' && !is_substituted {
            self.remember(name)?;
        }
        Some((self.with_arguments(name)?, Qualifiers::default()))
    }

    /// Names, each in the scope of the one before, up to an `E`.
    pub fn scopes(&mut self, are_remembered: bool) -> Option<Id> {
        let mut name = None;
        loop {
            let longer = match self.peek() {
                [b'I', _] => self.with_arguments(name?)?,
                [b'S', _] if name.is_none() && self.eat("S") => {
                    name = Some(self.substitution()?);
                    continue;
                }
                [b'S', _] if self.eat("S") => {
                    let module = self.substitution().filter(|&id| self.is_module(id))?;
                    self.name_in_module(name, Some(module))?
                }
                // The member that a lambda initialises is its scope like any other.
                [b'M', _] if name.is_some() && self.eat("M") => continue,
                [b'T', _] if name.is_none() => self.template_parameter()?,
                [b'D', b't' | b'T'] if name.is_none() => self.decltype()?,
                _ => self.unqualified_name(name)?,
            };
            if self.eat("E") {
                return Some(longer);
            }
            name = Some(if are_remembered { self.remember(longer)? } else { longer });
        }
    }

    fn local_name(&mut self) -> Option<(Id, Qualifiers)> {
        let mut scope = self.encoding()?;
        self.expect("E")?;
        let mut qualifiers = Qualifiers::default();
        let name = if self.eat("s") {
            self.add(Node::Identifier("string literal"))?
        } else {
            if self.peek()[0] == b'd' && !self.peek()[1].is_ascii_alphabetic() && self.eat("d") {
                let argument = self.numbered("default arg")?;
                scope = self.add(Node::Local(scope, argument))?;
            }
            self.deeper(|parser| {
                parser.name().inspect(|name| qualifiers = name.1).map(|name| name.0)
            })?
        };
        self.skip_discriminator()?;
        Some((self.add(Node::Local(scope, name))?, qualifiers))
    }

    fn skip_discriminator(&mut self) -> Option<()> {
        match self.peek() {
            [b'_', b'0'..=b'9'] => self.take(1).and(self.number()).map(drop),
            [b'_', b'_'] => self.take(2).and(self.number()).and(self.expect("_")),
            _ => Some(()),
        }
    }

    pub fn numbered(&mut self, what: &'static str) -> Option<Id> {
        let number = self.index(10)? + 1;
        self.add(Node::Numbered(what, number))
    }

    pub fn is_module(&self, id: Id) -> bool {
        matches!(self.node(id), Node::Module { .. })
    }

    /// `outer`, with the further parts of a module's name that come next.
    fn module(&mut self, mut outer: Option<Id>) -> Option<Option<Id>> {
        while self.eat("W") {
            let (is_partition, name) = (self.eat("P"), self.identifier()?);
            let module = self.add(Node::Module { outer, name, is_partition })?;
            outer = Some(self.remember(module)?);
        }
        Some(outer)
    }

    /// What a substitution gave as the `scope` may turn out to be the name's module.
    pub fn unqualified_name(&mut self, scope: Option<Id>) -> Option<Id> {
        match scope {
            Some(module) if self.is_module(module) => self.name_in_module(None, scope),
            _ => self.name_in_module(scope, None),
        }
    }

    fn name_in_module(&mut self, scope: Option<Id>, module: Option<Id>) -> Option<Id> {
        let (module, is_friend) = (self.module(module)?, self.eat("F"));
        let mut name = match self.peek() {
            [b'0'..=b'9', _] => self.identifier()?,
            [b'L', _] => {
                let name = self.take(1).and_then(|_| self.identifier())?;
                self.skip_discriminator().and(Some(name))?
            }
            [b'a'..=b'z', _] => self.operator_name()?,
            _ => self.compilers_name(scope)?,
        };
        if module.is_some() {
            name = self.add(Node::Marked(name, "@", module))?;
        }
        if is_friend {
            name = self.add(Node::Marked(name, "[friend]", None))?;
        }
        while self.eat("B") {
            let tag = self.identifier()?;
            name = self.add(Node::Tagged(name, tag))?;
        }
        scope.map_or(Some(name), |scope| self.add(Node::Nested(scope, name)))
    }

    /// Of something that has no name in the source.
    fn compilers_name(&mut self, scope: Option<Id>) -> Option<Id> {
        let node = match self.take(2)?.as_bytes() {
            [b'C', b'1'..=b'5'] => Node::Constructor(self.class_name(scope?)?),
            [b'D', b'0'..=b'5'] => Node::Destructor(self.class_name(scope?)?),
            b"CI" => {
                let base = self.take(1).and_then(|_| self.type_())?;
                Node::Constructor(self.class_name(base)?)
            }
            b"DC" => Node::Enclosed(&("[", "]"), self.closed_list(Self::identifier)?),
            b"Ut" => return self.numbered("unnamed type"),
            b"Ul" => {
                let declarations = self.declarations()?;
                self.constraint()?;
                let parameters = self.parameters()?;
                self.constraint()?;
                self.expect("E")?;
                Node::Lambda { declarations, parameters, number: self.index(10)? + 1 }
            }
            _ => return None,
        };
        self.add(node)
    }

    /// A class without its scope and arguments. One without a name takes that of its scope.
    fn class_name(&mut self, mut class: Id) -> Option<Id> {
        loop {
            class = match self.node(class) {
                Node::Nested(scope, name) | Node::Local(scope, name) => match self.node(name) {
                    Node::Lambda { .. } | Node::Numbered(..) => scope,
                    _ => name,
                },
                Node::Template(name, _)
                | Node::Tagged(name, _)
                | Node::Marked(name, ..)
                | Node::Signature(name, _) => name,
                Node::Standard(&(_, name)) => return self.add(Node::Identifier(name)),
                _ => return Some(class),
            }
        }
    }

    pub fn identifier(&mut self) -> Option<Id> {
        let name = self.number().filter(|&len| len > 0).and_then(|len| self.take(len as usize))?;
        let is_anonymous = name.starts_with("_GLOBAL__N");
        self.add(Node::Identifier(if is_anonymous { "(anonymous namespace)" } else { name }))
    }

    fn operator_name(&mut self) -> Option<Id> {
        let node = if self.eat("cv") {
            let outer = std::mem::replace(&mut self.is_in_conversion, true);
            let target = self.type_();
            self.is_in_conversion = outer;
            Node::Conversion(target?)
        } else if self.eat("li") {
            Node::Prefixed("operator\"\" ", self.identifier()?)
        } else if matches!(self.peek(), [b'v', b'0'..=b'9']) {
            Node::Prefixed("operator ", self.take(2).and_then(|_| self.identifier())?)
        } else {
            Node::Operator(self.operator()?)
        };
        self.add(node)
    }
}
