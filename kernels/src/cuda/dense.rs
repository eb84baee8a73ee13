//! Launches of the operations on the residual stream, and of norms.

use super::device::{Device, NULL};
use super::launch::Argument::{Float, Int, Pointer};
use super::launch::{CHUNK, Kernel, Module};
use super::matrix::{Matrix, Weights};
use super::step::StepLayout;
use super::tensors::{Buffer, Vector, norm_arguments};
use crate::Precision::{Half, Single};
use crate::{Norm, Result, Update};

pub const KERNELS: [&str; 3] = ["embed", "gather", "add_norm"];
pub const NORMALISE_KERNELS: [&str; 2] = ["normalise_short", "normalise_long"];
/// A warp normalises up to this many numbers in two passes. A longer piece gets a block.
const MAX_SHORT_PIECE: usize = 512;

pub struct Dense {
    embed: Kernel,
    gather: Kernel,
    add_norm: Kernel,
    normalise_short: Kernel,
    normalise_long: Kernel,
}

impl Dense {
    pub fn new(device: &Device) -> Result<Self> {
        let load = |ptx| Module::load(device, ptx);
        let normalise = load(include_str!("ptx/normalise.ptx"))?;
        Ok(Self {
            embed: load(include_str!("ptx/embed.ptx"))?.kernel("embed", 128, 0)?,
            gather: load(include_str!("ptx/gather.ptx"))?.kernel("gather", 128, 0)?,
            add_norm: load(include_str!("ptx/add_norm.ptx"))?.kernel("add_norm", 512, 0)?,
            normalise_short: normalise.kernel("normalise_short", 128, 0)?,
            normalise_long: normalise.kernel("normalise_long", 512, 0)?,
        })
    }

    pub fn embed(&self, step: &StepLayout, table: &Matrix, scale: f32, out: &mut Buffer) -> Result<()> {
        let (rows, width) = (step.rows.len, table.inputs);
        let Weights::Bf16(table) = &table.weights else { panic!("an embedding does not come quantized") };
        let arguments = [
            Pointer(step.rows.address),
            Pointer(step.picked_tokens),
            Pointer(table.address),
            Float(scale),
            Pointer(out.receiving(rows, width, Single)),
        ];
        self.embed.launch_by_chunks(rows, width, &arguments)
    }

    pub fn gather(&self, step: &StepLayout, input: &Buffer, out: &mut Buffer) -> Result<()> {
        let (rows, width) = (step.scored_rows.len, input.width);
        let pointers =
            [step.scored_rows.address, input.holding(step.rows.len, width, Half), out.receiving(rows, width, Half)];
        self.gather.launch_by_chunks(rows, width, &pointers.map(Pointer))
    }

    pub fn add_norm(
        &self,
        residual: &mut Buffer,
        update: Option<Update<Buffer>>,
        norm: Option<&Norm<Vector>>,
        out: &mut Buffer,
    ) -> Result<()> {
        let (rows, width) = (residual.rows, residual.width);
        assert!(width.is_multiple_of(CHUNK));
        let mut arguments = vec![Pointer(residual.receiving(rows, width, Single))];
        arguments.extend(match update {
            Some(update) => {
                [Pointer(update.values.holding(rows, width, Half)), Float(update.scale), Float(update.sum_scale)]
            }
            None => [Pointer(NULL), Float(0.0), Float(0.0)],
        });
        arguments.extend(norm_arguments(norm, width));
        arguments.extend([Pointer(out.receiving(rows, width, Half)), Int(width)]);
        self.add_norm.launch([rows, 1, 1], &arguments)
    }

    pub fn normalise(&self, norm: &Norm<Vector>, values: &mut Buffer) -> Result<()> {
        let width = norm.weight.len;
        assert!(width.is_multiple_of(CHUNK) && values.width.is_multiple_of(width));
        let num_pieces = values.rows * values.width / width;
        let pieces = [Pointer(values.holding(values.rows, values.width, Half)), Int(num_pieces), Int(width)];
        let arguments = [&norm_arguments(Some(norm), width)[..], &pieces].concat();
        if width <= MAX_SHORT_PIECE {
            self.normalise_short.launch([num_pieces.div_ceil(self.normalise_short.threads / 32), 1, 1], &arguments)
        } else {
            self.normalise_long.launch([num_pieces, 1, 1], &arguments)
        }
    }
}
