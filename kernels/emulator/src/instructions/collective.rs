//! Branches, barriers, and the exchanges between the lanes of a warp.

use super::Decoded;
use super::operands::Operands;
use crate::fault::{Checked, FaultKind};
use crate::ptx::Operand;
use crate::registers::{Lanes, Register, Row, Value, WARP, each_lane, row_of};
use crate::warp::{Action, Warp};

/// From a lane, its operand, and the first lane and the bound of its segment: the lane it reads, if that is in range.
type ShuffleMode = fn(i32, i32, Segment) -> Option<i32>;

#[derive(Clone, Copy)]
struct Segment {
    mask: i32,
    first: i32,
    /// The lowest lane for `up`, and the highest for the rest.
    bound: i32,
}

pub fn decode(opcode: &[&str], operands: &mut Operands) -> Decoded {
    Some(match *opcode {
        ["bra"] | ["bra", "uni"] => operands.exactly().and_then(|[to]| operands.scope.label(to)).map(Action::Branch),
        ["ret" | "exit"] => Ok(Action::Exit),
        ["bar", "sync"] => match operands.list {
            [Operand::Integer(_)] => Ok(Action::Barrier),
            _ => Err("is supported only for a whole block, with a constant barrier".into()),
        },
        ["bar", "warp", "sync"] => synchronise_lanes(operands),
        ["shfl", "sync", mode, "b32"] => {
            let mode: ShuffleMode = match mode {
                "up" => |lane, by, segment| Some(lane - by).filter(|&from| from >= segment.bound),
                "down" => |lane, by, segment| Some(lane + by).filter(|&from| from <= segment.bound),
                "bfly" => |lane, by, segment| Some(lane ^ by).filter(|&from| from <= segment.bound),
                "idx" => {
                    |_, at, segment| Some(segment.first | at & !segment.mask).filter(|&from| from <= segment.bound)
                }
                _ => return None,
            };
            shuffle(operands, mode)
        }
        ["vote", "sync", "ballot", "b32"] => vote(operands, |ayes, _| ayes),
        ["vote", "sync", "any", "pred"] => vote(operands, |ayes, _| ayes != 0),
        ["vote", "sync", "all", "pred"] => vote(operands, |ayes, voters| ayes == voters),
        _ => return None,
    })
}

/// For each lane, the lanes that take part with it.
fn members(warp: &Warp, mask: Register<u32>, lanes: Lanes) -> Checked<Row<Lanes>> {
    let masks = warp.registers.read(mask);
    match each_lane(lanes).find(|&lane| masks[lane] >> lane & 1 == 0) {
        None => Ok(row_of(|lane| masks[lane] & lanes)),
        Some(lane) => {
            let detail = format!("lane {lane} is not in its own mask {:#x}", masks[lane]);
            Err(FaultKind::Divergence.because(detail).in_lane(lane))
        }
    }
}

fn synchronise_lanes(operands: &mut Operands) -> Result<Action, String> {
    let [mask] = operands.exactly()?;
    let mask = operands.scope.source(mask)?;
    let operation = move |warp: &mut Warp, lanes| {
        let members = members(warp, mask, lanes)?;
        for leader in each_lane(lanes).filter(|&lane| members[lane].trailing_zeros() as usize == lane) {
            warp.shared.clock.synchronise_lanes(warp.index, members[leader]);
        }
        Ok(())
    };
    Ok(Action::RunTogether(Some(mask), Box::new(operation)))
}

fn shuffle(operands: &mut Operands, mode: ShuffleMode) -> Result<Action, String> {
    let [outs, value, selector, limits, mask] = operands.exactly()?;
    let scope = &mut *operands.scope;
    let (out, in_range) = match *outs {
        Operand::Pair(out, flag) => (&Operand::Name(out), Some(scope.destination::<bool>(&Operand::Name(flag))?)),
        _ => (outs, None),
    };
    let (out, value, mask) = (scope.destination::<u32>(out)?, scope.source::<u32>(value)?, scope.source(mask)?);
    let (selector, limits) = (scope.source::<i32>(selector)?, scope.source::<i32>(limits)?);
    let operation = move |warp: &mut Warp, lanes| {
        const LAST: i32 = WARP as i32 - 1;
        let (members, registers) = (members(warp, mask, lanes)?, &mut *warp.registers);
        let (values, selectors, limits) = (registers.read(value), registers.read(selector), registers.read(limits));
        let sources = row_of(|lane| {
            let mask = limits[lane] >> 8 & LAST;
            let first = lane as i32 & mask;
            let segment = Segment { mask, first, bound: first | limits[lane] & LAST & !mask };
            mode(lane as i32, selectors[lane] & LAST, segment)
        });
        let source_of = |lane: usize| sources[lane].map_or(lane, |source| source as usize);
        if let Some(lane) = each_lane(lanes).find(|&lane| members[lane] >> source_of(lane) & 1 == 0) {
            let detail = format!("a shuffle reads lane {}, which takes no part in it", source_of(lane));
            return Err(FaultKind::Divergence.because(detail).in_lane(lane));
        }
        registers.write(out, lanes, row_of(|lane| values[source_of(lane)]));
        if let Some(in_range) = in_range {
            registers.write(in_range, lanes, row_of(|lane| sources[lane].is_some()));
        }
        Ok(())
    };
    Ok(Action::RunTogether(Some(mask), Box::new(operation)))
}

fn vote<T: Value>(operands: &mut Operands, count: fn(Lanes, Lanes) -> T) -> Result<Action, String> {
    let [out, predicate, mask] = operands.exactly()?;
    let scope = &mut *operands.scope;
    let (out, predicate, mask) = (scope.destination(out)?, scope.source(predicate)?, scope.source(mask)?);
    let operation = move |warp: &mut Warp, lanes| {
        let (voters, ayes) = (members(warp, mask, lanes)?, warp.registers.lanes_where(predicate));
        warp.registers.write(out, lanes, row_of(|lane| count(ayes & voters[lane], voters[lane])));
        Ok(())
    };
    Ok(Action::RunTogether(Some(mask), Box::new(operation)))
}
