//! `ldmatrix` and `mma`, with the fragment layouts of the PTX ISA.
//!
//! A register holds an 8 x 8 tile of 16-bit numbers: lane `4 * row + pair` has columns `2 * pair` and the next.
//! A's four registers are its tiles at (0, 0), (8, 0), (0, 8) and (8, 8). B's two are its transpose's, at depths 0
//! and 8. The sums lie like a tile with each number in a register of its own: two for rows 0 to 7, two for the rest.

use super::Decoded;
use super::float::canonical;
use super::operands::{Operands, elements};
use crate::ptx::Operand;
use crate::registers::{ALL_LANES, Register, Row, Value, row_of};
use crate::warp::{Action, vectorised};

const SIDE: usize = 8;
const PAIRS: usize = SIDE / 2;
const ROW_BYTES: usize = SIDE * size_of::<u16>();

pub fn decode(opcode: &[&str], operands: &mut Operands) -> Decoded {
    Some(match *opcode {
        ["mma", "sync", "aligned", "m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"] => mma(operands),
        ["ldmatrix", "sync", "aligned", "m8n8", count, ref layout @ .., "shared", "b16"] => {
            let num_tiles = 1 << ["x1", "x2", "x4"].iter().position(|&known| known == count)?;
            match layout {
                [] => load_tiles(operands, num_tiles, false),
                ["trans"] => load_tiles(operands, num_tiles, true),
                _ => return None,
            }
        }
        _ => return None,
    })
}

/// Lane `8 * tile + row` gives the address of that row.
fn load_tiles(operands: &mut Operands, num_tiles: usize, transposed: bool) -> Result<Action, String> {
    let [outs, address] = operands.exactly()?;
    let address = operands.shared_address(address, ROW_BYTES)?;
    let outs = elements(outs, num_tiles)?.iter().map(|out| operands.scope.destination::<u32>(out));
    let outs = outs.collect::<Result<Vec<_>, _>>()?;
    let operation = vectorised(
        #[inline(always)]
        move |warp, _| {
            let (addresses, whole_warp) = (address.of_lanes(warp.registers), warp.accessor(ALL_LANES));
            for (index, &out) in outs.iter().enumerate() {
                let mut tile = [[0; ROW_BYTES]; SIDE];
                for (row, lane) in tile.iter_mut().zip(index * SIDE..) {
                    let bytes = warp.shared.load(whole_warp, addresses[lane], ROW_BYTES);
                    row.copy_from_slice(bytes.map_err(|fault| fault.in_lane(lane))?);
                }
                let at = |row: usize, column: usize| u32::from(u16::from_le_bytes(tile[row].as_chunks().0[column]));
                let fragment = if transposed {
                    row_of(|lane| at(lane % PAIRS * 2, lane / PAIRS) | at(lane % PAIRS * 2 + 1, lane / PAIRS) << 16)
                } else {
                    row_of(|lane| u32::from_le_bytes(tile[lane / PAIRS].as_chunks().0[lane % PAIRS]))
                };
                warp.registers.write(out, ALL_LANES, fragment);
            }
            Ok(())
        },
    );
    Ok(Action::RunTogether(None, operation))
}

fn fragment<'a, T: Value, const COUNT: usize>(
    operand: &'a Operand<'a>,
    mut bind: impl FnMut(&Operand) -> Result<Register<T>, String>,
) -> Result<[Register<T>; COUNT], String> {
    let mut registers = [Register::at(0); COUNT];
    for (register, element) in registers.iter_mut().zip(elements(operand, COUNT)?) {
        *register = bind(element)?;
    }
    Ok(registers)
}

fn mma(operands: &mut Operands) -> Result<Action, String> {
    let [d, a, b, c] = operands.exactly()?;
    let scope = &mut *operands.scope;
    let d = fragment::<f32, 4>(d, |operand| scope.destination(operand))?;
    let a = fragment::<u32, 4>(a, |operand| scope.source(operand))?;
    let b = fragment::<u32, 2>(b, |operand| scope.source(operand))?;
    let c = fragment::<f32, 4>(c, |operand| scope.source(operand))?;
    let operation = vectorised(
        #[inline(always)]
        move |warp, _| {
            let registers = &mut *warp.registers;
            let mut sums = [registers.read(c[0]), registers.read(c[1]), registers.read(c[2]), registers.read(c[3])];
            for depth in 0..2 {
                let right = by_depth(&registers.read(b[depth]));
                for (half, sums) in sums.as_chunks_mut().0.iter_mut().enumerate() {
                    accumulate(sums, &registers.read(a[2 * depth + half]), &right);
                }
            }
            for (&out, sums) in d.iter().zip(&sums) {
                registers.write(out, ALL_LANES, row_of(|lane| canonical(sums[lane])));
            }
            Ok(())
        },
    );
    Ok(Action::RunTogether(None, operation))
}

#[inline(always)]
fn widen(pair: u32, which: usize) -> f32 {
    f32::from_bits(if which == 0 { pair << 16 } else { pair & 0xffff_0000 })
}

/// One tile of B as `[depth][column % 2][column / 2]`, which is the order of a row of the sums.
#[inline(always)]
fn by_depth(tile: &Row<u32>) -> [[[f32; PAIRS]; 2]; SIDE] {
    let mut numbers = [[[0.0; PAIRS]; 2]; SIDE];
    for (depth, row) in numbers.iter_mut().enumerate() {
        for column in 0..SIDE {
            row[column % 2][column / 2] = widen(tile[column * PAIRS + depth / 2], depth % 2);
        }
    }
    numbers
}

/// Adds the product of two tiles to the even and the odd columns of eight rows.
#[inline(always)]
fn accumulate(sums: &mut [Row<f32>; 2], left: &Row<u32>, right: &[[[f32; PAIRS]; 2]; SIDE]) {
    for (depth, right) in right.iter().enumerate() {
        let left = row_of(|lane| widen(left[lane / PAIRS * PAIRS + depth / 2], depth % 2));
        for (sums, right) in sums.iter_mut().zip(right) {
            *sums = row_of(|lane| sums[lane] + left[lane] * right[lane % PAIRS]);
        }
    }
}
