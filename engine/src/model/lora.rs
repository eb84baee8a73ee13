//! A LoRA adapter's weights, read from peft's files and checked against the base model.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytesize::ByteSize;
use inflight_kernels::{AdapterShape, Backend, LowRank};

use super::checkpoint::tensors::{Tensors, described_name};
use super::checkpoint::{FloatMatrix, float};
use super::lora_config::LoraConfig;
use super::tensor_spec::LinearSpec;
use super::{ModelConfig, ModelFolder, OperationSpec};

/// peft puts this before the base model's names.
const PEFT_PREFIX: &str = "base_model.model.";
const MATRIX_SUFFIXES: [&str; 2] = [".lora_A.weight", ".lora_B.weight"];
/// Parts of the names of what is never run: a model's eyes and ears, and what only training uses.
const UNUSED_PARTS: [&str; 9] = [
    "visual.",
    "vision_tower.",
    "audio_tower.",
    "multi_modal_projector.",
    "embed_vision.",
    "embed_audio.",
    "mtp.",
    "velora",
    "monteclora",
];

/// The room that every linear layer has for adapters.
#[derive(Clone, Copy)]
pub struct LoraLimits {
    pub num_slots: usize,
    pub max_rank: usize,
    pub reservation: SlotReservation,
}

/// When the slots take their memory.
#[derive(Clone, Copy, PartialEq)]
pub enum SlotReservation {
    /// At the start, which fails without it.
    Required,
    /// At the start, unless the base model could then not be served.
    IfThereIsRoom,
    WithFirstAdapter,
}

impl LoraLimits {
    pub(super) fn shape_for(self, spec: &LinearSpec) -> AdapterShape {
        let part_outputs = spec.parts.iter().map(|part| part.outputs).collect();
        AdapterShape { inputs: spec.inputs, part_outputs, max_rank: self.max_rank, num_slots: self.num_slots }
    }

    /// Of all slots.
    pub fn num_bytes(self, config: &ModelConfig) -> usize {
        config.operations().flat_map(OperationSpec::linear_layers).map(|spec| self.shape_for(spec).num_bytes()).sum()
    }
}

/// What an adapter must fit.
pub struct LoraTargets {
    /// The outputs and inputs of each module that can have one.
    shapes: HashMap<String, [usize; 2]>,
    renames: &'static [(&'static str, &'static str)],
    max_rank: usize,
}

impl LoraTargets {
    pub fn new(config: &ModelConfig, limits: LoraLimits) -> Self {
        let mut shapes = HashMap::new();
        for spec in config.operations().flat_map(OperationSpec::linear_layers) {
            shapes.extend(spec.parts.iter().map(|part| (part.module.clone(), part.stored_shape(spec.inputs))));
        }
        Self { shapes, renames: config.renames, max_rank: limits.max_rank }
    }

    /// A file is read whole, so this keeps a wrong one from taking the memory. It leaves room for what is never run.
    fn max_file_size(&self) -> ByteSize {
        let per_rank: usize = self.shapes.values().flatten().sum();
        ByteSize((2 * self.max_rank * per_rank * size_of::<f32>()) as u64) + ByteSize::mib(64)
    }
}

/// A copy, so that its files may change or go.
pub struct LoraWeights(HashMap<String, LoraModule>);

struct LoraModule {
    a: FloatMatrix<'static>,
    b: FloatMatrix<'static>,
    scale: f32,
}

/// An adapter whose config has been read, and whose weights have not.
pub struct LoraFiles {
    config: LoraConfig,
    weights: PathBuf,
    /// Of the weights' file, which is about what they take in memory.
    pub size: ByteSize,
}

impl LoraFiles {
    pub fn open(folder: &ModelFolder, targets: &LoraTargets) -> Result<Self> {
        let config = folder.lora_config()?;
        let weights = folder.lora_weights_file()?;
        let (size, max_size) = (ByteSize(weights.metadata()?.len()), targets.max_file_size());
        ensure!(
            size <= max_size,
            "{} has {size}; an adapter within --max-lora-rank has at most {max_size}",
            weights.display()
        );
        Ok(Self { config, weights, size })
    }

    pub fn read(&self, targets: &LoraTargets) -> Result<LoraWeights> {
        let tensors = Tensors::copied_from(&self.weights)?;
        LoraWeights::from_tensors(&tensors, &self.config, targets).map_err(|error| match &self.config.base_model {
            Some(base) if !base.is_empty() => anyhow!("{error:#}. It was made for {base:.200}"),
            _ => error,
        })
    }
}

impl LoraWeights {
    fn from_tensors(tensors: &Tensors, config: &LoraConfig, targets: &LoraTargets) -> Result<Self> {
        let mut modules = HashMap::new();
        for stored in adapted_modules(tensors)? {
            let in_base = stored.strip_prefix(PEFT_PREFIX).unwrap_or(stored);
            let described = described_name(&format!("{in_base}."), targets.renames).trim_end_matches('.').to_owned();
            let Some(&[outputs, inputs]) = targets.shapes.get(&described) else {
                bail!(
                    "it adapts {in_base}, which is not a linear layer of this model's decoder. Adapters on the embedding, \
                     lm_head and routed experts are not supported"
                );
            };
            config.ensure_selects(in_base)?;
            let (rank, max_rank) = (config.rank(in_base), targets.max_rank);
            ensure!(
                (1..=max_rank).contains(&rank),
                "{in_base} has rank {rank}, which must be at least 1 and at most --max-lora-rank, {max_rank}"
            );
            let module = LoraModule {
                a: read_matrix(tensors, &format!("{stored}.lora_A"), [rank, inputs])?,
                b: read_matrix(tensors, &format!("{stored}.lora_B"), [outputs, rank])?,
                scale: config.scale(in_base),
            };
            modules.insert(described, module);
        }
        ensure!(!modules.is_empty(), "it adapts no layer of the decoder");
        Ok(Self(modules))
    }

    /// Writes its share of the layer `spec` to a slot.
    pub(super) fn write<B: Backend>(
        &self,
        backend: &B,
        spec: &LinearSpec,
        slot: usize,
        adapters: &mut B::Adapters,
    ) -> Result<()> {
        let mut sliced = Vec::new();
        for part in &spec.parts {
            sliced.push(self.0.get(&part.module).map(|LoraModule { a, b, scale }| {
                (a.borrowed().sliced(part.slice.columns_only()), b.borrowed().sliced(part.slice.rows_only()), *scale)
            }));
        }
        let parts = sliced
            .iter()
            .map(|part| part.as_ref().map(|(a, b, scale)| LowRank { a: a.host(), b: b.host(), scale: *scale }));
        Ok(backend.write_adapter(slot, &Vec::from_iter(parts), adapters)?)
    }
}

/// As the file names them. A tensor that would be left unused is refused.
fn adapted_modules(tensors: &Tensors) -> Result<BTreeSet<&str>> {
    let names: BTreeSet<&str> = tensors.sizes().into_iter().map(|(name, _)| name).collect();
    let mut modules = BTreeSet::new();
    for name in names.into_iter().filter(|name| !UNUSED_PARTS.iter().any(|part| name.contains(part))) {
        let module = MATRIX_SUFFIXES.iter().find_map(|suffix| name.strip_suffix(suffix));
        modules.insert(
            module.with_context(|| {
                format!("its tensor {name} is not supported, only lora_A and lora_B of linear layers")
            })?,
        );
    }
    Ok(modules)
}

fn read_matrix(tensors: &Tensors, module: &str, shape: [usize; 2]) -> Result<FloatMatrix<'static>> {
    let name = format!("{module}.weight");
    let stored = tensors.shape(&name)?;
    ensure!(
        stored == shape,
        "tensor {name} has shape {stored:?}, but this model and the adapter's rank make it {shape:?}"
    );
    let matrix = float::matrix(tensors, module, shape)?;
    ensure!(matrix.host().values().all(f32::is_finite), "tensor {name} has a number that is not finite");
    Ok(matrix.into_owned())
}
