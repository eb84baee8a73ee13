//! Binds a statement's operands, and lifts a function of one lane to an operation on a warp.

use super::scope::Scope;
use crate::ptx::Operand;
use crate::registers::{AnyRegister, Registers, Row, Value, row_of};
use crate::warp::{Action, vectorised};

pub struct Operands<'s, 'a> {
    pub scope: &'s mut Scope<'a>,
    pub list: &'a [Operand<'a>],
}

/// The elements of a vector, of which a lone operand is the only one.
pub fn elements<'a>(operand: &'a Operand<'a>, count: usize) -> Result<&'a [Operand<'a>], String> {
    let elements = if let Operand::Vector(elements) = operand { elements } else { std::slice::from_ref(operand) };
    if elements.len() == count { Ok(elements) } else { Err(format!("needs a vector of {count}")) }
}

#[derive(Clone, Copy)]
pub struct Address {
    base: AnyRegister,
    offset: u64,
}

impl Address {
    #[inline(always)]
    pub fn of_lanes(self, registers: &Registers) -> Row<u64> {
        let bases = registers.read_any(self.base);
        let mask = if let AnyRegister::Narrow(_) = self.base { u32::MAX.into() } else { u64::MAX };
        row_of(|lane| bases[lane].wrapping_add(self.offset) & mask)
    }
}

macro_rules! lanewise {
    ($name:ident, $($source:ident: $type:ident),+) => {
        pub fn $name<$($type: Value,)+ Out: Value>(
            &mut self,
            function: impl Fn($($type),+) -> Out + Send + Sync + 'static,
        ) -> Result<Action, String> {
            let [out, $($source),+] = self.exactly()?;
            let out = self.scope.destination::<Out>(out)?;
            $(let $source = self.scope.source::<$type>($source)?;)+
            Ok(Action::Run(vectorised(#[inline(always)] move |warp, lanes| {
                $(let $source = warp.registers.read($source);)+
                let values = row_of(#[inline(always)] |lane| function($($source[lane]),+));
                warp.registers.write(out, lanes, values);
                Ok(())
            })))
        }
    };
}

impl<'a> Operands<'_, 'a> {
    pub fn exactly<const COUNT: usize>(&self) -> Result<&'a [Operand<'a>; COUNT], String> {
        self.list.try_into().map_err(|_| format!("is supported with {COUNT} operands, not {}", self.list.len()))
    }

    pub fn global_address(&mut self, operand: &Operand) -> Result<Address, String> {
        self.address(operand, 64)
    }

    pub fn shared_address(&mut self, operand: &Operand, num_bytes: usize) -> Result<Address, String> {
        self.scope.shared.note_access(num_bytes);
        self.address(operand, 32)
    }

    fn address(&mut self, operand: &Operand, min_width: u32) -> Result<Address, String> {
        let &Operand::Address(base, offset) = operand else { return Err("needs an address".into()) };
        Ok(Address { base: self.scope.any_source(&Operand::Name(base), min_width)?, offset: offset as u64 })
    }

    lanewise!(unary, a: A);
    lanewise!(binary, a: A, b: B);
    lanewise!(ternary, a: A, b: B, c: C);
    lanewise!(quaternary, a: A, b: B, c: C, d: D);
}
