//! The syntax of a PTX module. What its instructions mean is not known here.

mod parse;
mod tokens;

pub use parse::parse;

pub struct Source<'a> {
    pub version: (u32, u32),
    /// 80 for `sm_80`.
    pub target: u32,
    pub shared: Vec<Variable<'a>>,
    pub entries: Vec<Entry<'a>>,
}

pub struct Entry<'a> {
    pub name: &'a str,
    pub parameters: Vec<Variable<'a>>,
    pub max_threads: Option<u32>,
    pub body: Vec<Item<'a>>,
}

#[derive(Clone, Copy)]
pub struct Variable<'a> {
    pub name: &'a str,
    pub alignment: usize,
    /// None for an array that the launch gives a size.
    pub num_bytes: Option<usize>,
}

pub enum Item<'a> {
    /// One register, or with a count those from `name0` on.
    Registers {
        name: &'a str,
        count: Option<u32>,
        width: u32,
    },
    Shared(Variable<'a>),
    Label(&'a str),
    Statement(Statement<'a>),
}

pub struct Statement<'a> {
    pub line: u32,
    /// A predicate, and the value that it must have.
    pub guard: Option<(&'a str, bool)>,
    pub opcode: &'a str,
    pub operands: Vec<Operand<'a>>,
}

pub enum Operand<'a> {
    Name(&'a str),
    Integer(u64),
    Float(f32),
    /// `[name+offset]`
    Address(&'a str, i64),
    /// `{a, b}`
    Vector(Vec<Operand<'a>>),
    /// `value|predicate`
    Pair(&'a str, &'a str),
}

/// The bits in a type such as `u32`.
pub fn width_of(type_name: &str) -> Option<u32> {
    match type_name {
        "pred" => Some(1),
        "b8" | "u8" | "s8" => Some(8),
        "b16" | "u16" | "s16" => Some(16),
        "b32" | "u32" | "s32" | "f32" => Some(32),
        "b64" | "u64" | "s64" => Some(64),
        _ => None,
    }
}
