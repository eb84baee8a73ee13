//! Launches of a mixture of experts. The routes stay on the GPU, and each grid is sized for the most that they could need.

use super::device::{Allocation, Device, NULL};
use super::launch::Argument::{Int, Pointer};
use super::launch::{Kernel, Module};
use super::matrix::{Matrix, Weights};
use super::step::StepLayout;
use super::tensors::{Buffer, Vector};
use crate::Precision::{Half, Single};
use crate::{Error, ExpertInput, Result, RouterParams, Routing};

/// Whatever the format of the weights.
pub const ROUTING_KERNELS: [&str; 3] = ["route", "group_routes", "combine"];
pub const GEMM: &str = "expert_gemm";

/// These are as in route.cu, experts.cuh and few_rows.cuh.
const MAX_EXPERTS: usize = 1024;
const MAX_TOP_K: usize = 32;
const TILE_ROUTES: usize = 64;
const TILE_OUTPUTS: usize = 128;
const TILE_BYTES: usize = 3 * size_of::<i32>();

pub fn ensure_routing_is_supported(Routing { num_experts, top_k }: Routing) -> Result<()> {
    if num_experts <= MAX_EXPERTS && top_k <= MAX_TOP_K {
        return Ok(());
    }
    Err(Error::Unsupported(format!(
        "the model uses {top_k} of {num_experts} experts; the GPU takes up to {MAX_TOP_K} of up to {MAX_EXPERTS}"
    )))
}

pub struct Routes {
    routing: Routing,
    max_rows: usize,
    rows: usize,
    /// These three have 32 bits for each route.
    experts: Allocation,
    weights: Allocation,
    grouped: Allocation,
    tiles: Allocation,
}

impl Routes {
    pub fn new(device: &Device, max_rows: usize, routing: Routing) -> Result<Self> {
        ensure_routing_is_supported(routing)?;
        let for_each_route = || device.allocate(max_rows * routing.top_k * size_of::<u32>());
        Ok(Self {
            routing,
            max_rows,
            rows: 0,
            experts: for_each_route()?,
            weights: for_each_route()?,
            grouped: for_each_route()?,
            tiles: device.allocate(max_tiles(max_rows, routing) * TILE_BYTES)?,
        })
    }

    fn len(&self) -> usize {
        self.rows * self.routing.top_k
    }
}

/// An expert that has routes has one tile that may be short, and its others are full.
fn max_tiles(rows: usize, routing: Routing) -> usize {
    let num_routes = rows * routing.top_k;
    let busy_experts = routing.num_experts.min(num_routes);
    let full_tiles = if rows > TILE_ROUTES { (num_routes - busy_experts) / TILE_ROUTES } else { 0 };
    busy_experts + full_tiles
}

pub struct Experts {
    route: Kernel,
    group_routes: Kernel,
    gemm: Kernel,
    combine: Kernel,
}

impl Experts {
    pub fn new(device: &Device) -> Result<Self> {
        let route = Module::load(device, include_str!("ptx/route.ptx"))?;
        Ok(Self {
            route: route.kernel("route", 32, 0)?,
            group_routes: route.kernel("group_routes", 512, 0)?,
            gemm: Module::load(device, include_str!("ptx/expert_gemm.ptx"))?.kernel(GEMM, 128, 0)?,
            combine: route.kernel("combine", 128, 0)?,
        })
    }

    pub fn route(
        &self,
        step: &StepLayout,
        logits: &Buffer,
        params: &RouterParams<Vector>,
        routes: &mut Routes,
    ) -> Result<()> {
        let Routing { num_experts, top_k } = routes.routing;
        routes.rows = step.rows.len;
        assert!(routes.rows <= routes.max_rows);
        let arguments = [
            Pointer(step.rows.address),
            Pointer(logits.holding(routes.rows, num_experts, Single)),
            Int(logits.stride()),
            Int(num_experts),
            Int(top_k),
            Int(params.renormalises.into()),
            Pointer(params.expert_scales.as_ref().map_or(NULL, |scales| scales.of_len(num_experts))),
            Pointer(routes.experts.address),
            Pointer(routes.weights.address),
        ];
        self.route.launch([routes.rows, 1, 1], &arguments)?;

        let arguments = [
            Pointer(routes.experts.address),
            Int(routes.len()),
            Int(num_experts),
            Pointer(routes.grouped.address),
            Pointer(routes.tiles.address),
            Int(max_tiles(routes.rows, routes.routing)),
        ];
        self.group_routes.launch([1, 1, 1], &arguments)
    }

    pub fn multiply(
        &self,
        input: &Buffer,
        input_rows: ExpertInput,
        routes: &Routes,
        weights: &Matrix,
        out: &mut Buffer,
    ) -> Result<()> {
        let outputs = weights.outputs / routes.routing.num_experts;
        assert_eq!(outputs, out.stride());
        let routes_per_input = if input_rows == ExpertInput::Tokens { routes.routing.top_k } else { 1 };
        let arguments = [
            Pointer(routes.tiles.address),
            Pointer(routes.grouped.address),
            Pointer(input.holding(routes.len() / routes_per_input, weights.inputs, Half)),
            Int(routes_per_input),
            Pointer(weights.bias()),
            Int(weights.inputs),
            Int(outputs),
            Pointer(out.receiving(routes.len(), outputs, Half)),
        ];
        let gemm = match &weights.weights {
            Weights::Bf16(_) => &self.gemm,
            Weights::Quantized(weights) => &weights.kernels.experts,
        };
        let grid = [max_tiles(routes.rows, routes.routing), outputs.div_ceil(TILE_OUTPUTS), 1];
        gemm.launch(grid, &[&arguments[..], &weights.arguments()].concat())
    }

    pub fn combine(&self, input: &Buffer, routes: &Routes, out: &mut Buffer) -> Result<()> {
        let width = input.width;
        let arguments = [
            Pointer(input.holding(routes.len(), width, Half)),
            Pointer(routes.weights.address),
            Int(routes.routing.top_k),
            Pointer(out.receiving(routes.rows, width, Half)),
        ];
        self.combine.launch_by_chunks(routes.rows, width, &arguments)
    }
}
