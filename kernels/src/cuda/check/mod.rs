//! Runs every kernel that a model will use on a small input, and compares it with [`Reference`].
//!
//! The driver compiles the PTX for whatever card it finds, so what runs here may never have run anywhere else. Each
//! case brings in as few new kernels as it can, and a failure names those.

mod adapters;
mod attention;
mod cases;
mod delta_net;
mod dense;
mod encoder;
mod experts;
mod inputs;

use std::collections::BTreeSet;

use self::cases::Case;
use super::{Cuda, KernelSet};
use crate::{Error, Reference, Result};

/// With so few, small inputs reach the plans that only large ones would on the whole card.
const MULTIPROCESSORS: usize = 2;
/// As a share of a result's largest value. bf16 rounds at 0.4%, and does so several times in attention.
const TOLERANCE: f32 = 0.02;

pub fn check_kernels(cuda: &mut Cuda, sets: &[KernelSet]) -> Result<()> {
    for set in sets {
        set.ensure_is_supported()?;
    }
    cuda.plan_for(MULTIPROCESSORS)?;
    // Forgets earlier launches.
    cuda.take_launched();
    let mut passed = BTreeSet::new();
    for case in sets.iter().copied().flat_map(cases::for_set) {
        let expected = case.run(&mut Reference::default())?;
        let outcome = case.run(cuda);
        let launched = cuda.take_launched();
        let difference = match outcome {
            Ok(actual) => first_difference(case, &actual, &expected),
            Err(error @ Error::OutOfMemory { .. }) => return Err(error),
            Err(error) => Some(error.to_string()),
        };
        if let Some(cause) = difference {
            return Err(Error::WrongKernel { kernels: suspects(&launched, &passed), cause });
        }
        passed.extend(launched);
    }
    assert_eq!(passed, KernelSet::variants(sets), "the cases must reach every kernel");
    cuda.plan_for(cuda.gpu().multiprocessors)
}

fn first_difference(case: Case, actual: &[f32], expected: &[f32]) -> Option<String> {
    assert_eq!(actual.len(), expected.len());
    let allowed = TOLERANCE * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        if actual.is_nan() || (actual - expected).abs() > allowed {
            return Some(format!("result {index} of {case:?} is {actual}, and should be {expected}"));
        }
    }
    None
}

/// Those of a failed case's kernels that have not passed another. If all have, any of them may be at fault.
fn suspects(launched: &BTreeSet<String>, passed: &BTreeSet<String>) -> String {
    let untried: BTreeSet<String> = launched - passed;
    let suspects = if untried.is_empty() { launched.clone() } else { untried };
    Vec::from_iter(suspects).join(" or ")
}
