//! The operators, which appear as names and in expressions.

pub(super) struct Operator {
    pub code: &'static str,
    pub symbol: &'static str,
    /// Zero for one whose operands are not just so many expressions.
    pub operands: u8,
}

macro_rules! operators {
    ($($operands:literal: $($code:ident $symbol:literal)*;)*) => {
        &[$($(Operator { code: stringify!($code), symbol: $symbol, operands: $operands },)*)*]
    };
}

pub(super) const OPERATORS: &[Operator] = operators! {
    0: nw "new" na "new[]" cl "()" sc "static_cast" dc "dynamic_cast" cc "const_cast"
       rc "reinterpret_cast";
    1: ps "+" ng "-" ad "&" de "*" co "~" nt "!" pp "++" mm "--" dl "delete " da "delete[] "
       aw "co_await " sz "sizeof " az "alignof " tw "throw ";
    2: pl "+" mi "-" ml "*" dv "/" rm "%" an "&" or "|" eo "^" ls "<<" rs ">>" aa "&&" oo "||"
       aS "=" pL "+=" mI "-=" mL "*=" dV "/=" rM "%=" aN "&=" oR "|=" eO "^=" lS "<<=" rS ">>="
       eq "==" ne "!=" lt "<" gt ">" le "<=" ge ">=" ss "<=>"
       cm "," pm "->*" pt "->" dt "." ds ".*" ix "[]";
    3: qu "?";
};
