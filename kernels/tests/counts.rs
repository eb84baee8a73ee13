//! What the emulator counts as it runs the shipped kernels on an H100's 132 multiprocessors, at Llama-3-8B's shapes.
//! `--nocapture` prints the counts.

use std::io::Write;
use std::process::Command;

use inflight_kernels::Precision::{Half, Single};
use inflight_kernels::{
    AttentionParams, BLOCK_TOKENS, Backend, Batch, CacheSlots, Cuda, Dtype, Encoding, ExpertInput, Heads, HostMatrix,
    KvDtype, KvLayout, QuantizedFormat, QuantizedMatrix, Rope, RouterParams, Routing,
};
use serde::Deserialize;

const COUNTS: &str = "INFLIGHT_EMULATOR_COUNTS";
const HEADS: Heads = Heads { query: 32, kv: 8, dim: 128 };
const K: usize = 1024;

#[derive(Deserialize)]
struct Launch {
    kernel: String,
    mmas_by_block: Vec<u64>,
    global_bytes: u64,
    minimum_global_bytes: u64,
    shared_bytes_per_mma: Option<f64>,
    bank_conflicts: u64,
}

/// The emulator reads its settings once, so the calling test runs again in a process that has them. Only there does
/// this return the backend.
fn counting_backend() -> Option<Cuda> {
    if std::env::var_os(COUNTS).is_some() {
        return Some(Cuda::new().unwrap());
    }
    if !Cuda::new().is_ok_and(|cuda| cuda.gpu().name.contains("emulator")) {
        assert!(std::env::var_os("INFLIGHT_REQUIRE_CUDA").is_none(), "only the stand-in driver counts");
        // Not `eprintln!`, which the test harness would hide.
        let _ = writeln!(std::io::stderr(), "SKIPPED, because it needs the stand-in driver; `make test` runs it there");
        return None;
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
        .env(COUNTS, file.path())
        .envs([("INFLIGHT_EMULATOR_SMS", "132"), ("INFLIGHT_EMULATOR_COMPUTE_CAPABILITY", "90")])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{printed}");
    assert!(output.status.success() && printed.contains("1 passed"));
    None
}

/// The last launch of a kernel whose name starts like this.
fn last_launch(prefix: &str) -> Launch {
    let counts = std::fs::read_to_string(std::env::var_os(COUNTS).unwrap()).unwrap();
    let mut launches = counts.lines().rev().map(|line| serde_json::from_str::<Launch>(line).unwrap());
    launches.find(|launch| launch.kernel.starts_with(prefix)).unwrap()
}

fn zeros(cuda: &Cuda, rows: usize, width: usize) -> <Cuda as Backend>::Buffer {
    let mut buffer = cuda.buffer(rows, width, Half).unwrap();
    cuda.write(&vec![0.0; rows * width], &mut buffer).unwrap();
    buffer
}

fn linear(cuda: &Cuda, rows: usize, inputs: usize, outputs: usize) -> Launch {
    let bytes = vec![0; outputs * inputs * 2];
    let weights = cuda.matrix(&[HostMatrix { dtype: Dtype::Bf16, columns: inputs, bytes: &bytes }], None).unwrap();
    let mut out = cuda.buffer(rows, outputs, Half).unwrap();
    cuda.linear(&zeros(cuda, rows, inputs), &weights, &mut out).unwrap();
    cuda.synchronize().unwrap();
    last_launch("gem")
}

/// Each sequence is its cached positions and its new rows. All go round and round the same few blocks.
fn attention(cuda: &mut Cuda, kernel: &str, sequences: &[(usize, usize)], dtype: KvDtype) -> Launch {
    let num_blocks = 8u32;
    let mut cache = cuda.kv_cache(&KvLayout::of_one_layer(HEADS, None).with_dtype(dtype), num_blocks as usize).unwrap();
    let rope = Rope { frequencies: cuda.vector(&[0.0; HEADS.dim / 2]).unwrap(), magnitude: 1.0 };
    let params = AttentionParams::plain(HEADS, rope);
    let mut filling = Batch::default();
    filling.push(
        &vec![0; num_blocks as usize * BLOCK_TOKENS],
        0,
        CacheSlots::of_blocks(&Vec::from_iter(0..num_blocks)),
    );
    let mut qkv = zeros(cuda, filling.tokens.len(), HEADS.qkv_width());
    cuda.forward(&filling, |device| device.rope_and_store(&mut qkv, &params, &mut cache)).unwrap();

    let mut batch = Batch::default();
    for &(cached, rows) in sequences {
        let table: Vec<u32> = (0..num_blocks).cycle().take((cached + rows).div_ceil(BLOCK_TOKENS)).collect();
        batch.push(&vec![0; rows], cached, CacheSlots::of_blocks(&table));
    }
    let mut out = cuda.buffer(batch.tokens.len(), HEADS.query_width(), Half).unwrap();
    cuda.forward(&batch, |device| device.attention(&qkv, &params, &cache, &mut out)).unwrap();
    cuda.synchronize().unwrap();
    last_launch(kernel)
}

#[test]
fn each_gemm_moves_at_most_192_shared_bytes_for_an_mma_and_has_no_bank_conflict() {
    let Some(cuda) = counting_backend() else { return };
    // The counts for each mma are the same at any depth, so the largest layer is given a small one.
    for (rows, inputs, outputs, kernel) in [
        (32, 4096, 4096, "gemm_32x128"),
        (64, 4096, 4096, "gemm_64x128"),
        (128, 4096, 4096, "gemm_128x128"),
        (128, 256, 28_672, "gemm_128x256"),
    ] {
        let launch = linear(&cuda, rows, inputs, outputs);
        let (shared_bytes, conflicts) = (launch.shared_bytes_per_mma.unwrap(), launch.bank_conflicts);
        println!("{kernel}: {shared_bytes} shared bytes for each mma, {conflicts} bank conflicts");
        assert_eq!(launch.kernel, kernel);
        assert!(shared_bytes <= 192.0 && conflicts == 0);
    }
}

#[test]
fn the_busiest_attention_worker_has_at_most_a_quarter_more_than_an_even_share() {
    let Some(mut cuda) = counting_backend() else { return };
    let ragged = [vec![(K - 1, 1); 61], vec![(32 * K - 1, 1)], vec![(K - 1, 1); 66]].concat();
    // An H100 holds 8 decode workers on a multiprocessor, or 2 for prefill.
    for (case, sequences, kernel, num_workers) in [
        ("one 32k sequence among 127 of 1k", &ragged[..], "decode", 132 * 8),
        ("one 32k sequence alone", &[(32 * K - 1, 1)], "decode", 132 * 8),
        ("16 new rows on a 32k prefix", &[(32 * K, 16)], "prefill", 132 * 2),
    ] {
        let Launch { mmas_by_block: mmas, bank_conflicts, .. } = attention(&mut cuda, kernel, sequences, KvDtype::Half);
        let even_share = mmas.iter().sum::<u64>() as f64 / num_workers as f64;
        let ratio = *mmas.iter().max().unwrap() as f64 / even_share;
        println!("{case}: {ratio:.3} of an even share of mma, {bank_conflicts} bank conflicts");
        assert!(mmas.len() <= num_workers && ratio <= 1.25 && bank_conflicts == 0);
    }
}

#[test]
fn a_lone_sequence_moves_little_more_than_its_weights_and_its_cache() {
    let Some(mut cuda) = counting_backend() else { return };
    let gemv = linear(&cuda, 1, 4096, 4096);
    let useful_share = (4096 * 4096 * 2) as f64 / gemv.global_bytes as f64;
    println!("weights are {useful_share:.3} of a linear layer's global bytes");
    assert!(useful_share >= 0.9 && gemv.bank_conflicts == 0);

    // Splitting has a cost of its own: every worker reads the queries, and writes partial results to be read again.
    let decode = attention(&mut cuda, "decode", &[(8 * K - 1, 1)], KvDtype::Half);
    let merge = last_launch("merge");
    let cache_bytes = 8 * K * HEADS.kv_width() * 2 * 2;
    let useful_share = cache_bytes as f64 / (decode.global_bytes + merge.global_bytes) as f64;
    println!("the cache is {useful_share:.3} of the global bytes of attention over 8k");
    assert!(useful_share >= 0.75 && decode.bank_conflicts + merge.bank_conflicts == 0);
}

#[test]
fn each_busy_experts_weights_are_read_once_and_an_idle_ones_never() {
    let Some(mut cuda) = counting_backend() else { return };
    // Qwen3-30B-A3B's routing and hidden size, with narrower experts.
    let (routing, inputs, outputs) = (Routing { num_experts: 128, top_k: 8 }, 2048, 128);
    let expert_bytes = inputs * outputs * 2;
    let bytes = vec![0; routing.num_experts * expert_bytes];
    let weights =
        cuda.expert_matrices(128, &[HostMatrix { dtype: Dtype::Bf16, columns: inputs, bytes: &bytes }], None).unwrap();
    let params = RouterParams { renormalises: true, expert_scales: None };

    // Token t takes the eight experts from 4 * t. Three tokens are padded to four, whose last would take others still.
    let mut logits = cuda.buffer(4, 128, Single).unwrap();
    let logit = |index: usize| f32::from((4 * (index / 128)..4 * (index / 128) + 8).contains(&(index % 128)));
    cuda.write(&Vec::from_iter((0..4 * 128).map(logit)), &mut logits).unwrap();
    let mut batch = Batch { scored_rows: vec![0, 1, 2], ..Batch::default() };
    for block in 0..3 {
        batch.push(&[0], 0, CacheSlots::of_blocks(&[block]));
    }
    let (input, mut routes) = (zeros(&cuda, 4, inputs), cuda.routes(3, routing).unwrap());
    let mut out = cuda.buffer_of_routes(3, routing, outputs).unwrap();
    let operations = |device: &Cuda| {
        device.route(&logits, &params, &mut routes)?;
        device.expert_linear(&input, ExpertInput::Tokens, &routes, &weights, &mut out)
    };
    cuda.forward(&batch, operations).unwrap();
    cuda.synchronize().unwrap();

    let launch = last_launch("expert_gemm");
    let useful_share = (16 * expert_bytes) as f64 / launch.global_bytes as f64;
    println!("the weights of the 16 busy experts are {useful_share:.3} of the global bytes");
    assert_eq!(launch.minimum_global_bytes as usize / expert_bytes, 16);
    assert!(useful_share >= 0.95 && launch.bank_conflicts == 0);
}

#[test]
fn attention_reads_half_as_much_of_an_fp8_cache() {
    let Some(mut cuda) = counting_backend() else { return };
    let [half, fp8] =
        [KvDtype::Half, KvDtype::Fp8].map(|dtype| attention(&mut cuda, "decode", &[(2 * K - 1, 1); 16], dtype));
    let saved = half.global_bytes - fp8.global_bytes;
    println!(
        "FP8 moves {:.3} of the bytes, with {} bank conflicts",
        fp8.global_bytes as f64 / half.global_bytes as f64,
        fp8.bank_conflicts
    );
    assert!(saved as usize == 16 * 2 * K * HEADS.kv_width() * 2 && fp8.bank_conflicts == 0);
}

/// A checkpoint's format, and the bytes that its files have for each group beside the codes.
const STORED_FORMATS: [(&str, Encoding, Option<usize>, f64); 10] = [
    ("FP8 by channel", Encoding::Fp8, None, 0.0),
    ("FP8 by block", Encoding::Fp8, Some(128), 4.0 / 128.0),
    ("W8A8", Encoding::Int8, None, 0.0),
    ("GPTQ in 8 bits", Encoding::Int8, Some(128), 3.0),
    ("AWQ", Encoding::Int4, Some(128), 2.5),
    ("AWQ in groups of 32", Encoding::Int4, Some(32), 2.5),
    ("GPTQ with desc_act", Encoding::Int4, Some(128), 2.5),
    ("W4A16 in groups of 32", Encoding::Int4, Some(32), 2.0),
    ("MXFP4", Encoding::Mxfp4, Some(32), 1.0),
    ("NVFP4", Encoding::Nvfp4, Some(16), 1.0),
];

/// Gives the matrix, and its size in the checkpoint.
fn stored_matrix(index: usize, [rows, columns]: [usize; 2]) -> (QuantizedMatrix<'static>, f64) {
    let (name, encoding, group_size, group_bytes) = STORED_FORMATS[index];
    let format = QuantizedFormat { encoding, group_size, has_zeros: group_bytes > 2.0 };
    let (code_bytes, num_groups) = (rows * format.row_bytes(columns), rows * format.num_groups(columns));
    let matrix = QuantizedMatrix {
        format,
        columns,
        codes: vec![0; code_bytes].into(),
        row_scales: vec![1.0; rows],
        group_scales: vec![1.0; num_groups],
        zeros: vec![0; num_groups * usize::from(format.has_zeros)],
        input_order: name.contains("desc_act").then(|| (0..columns as u16).rev().collect()),
    };
    (matrix, code_bytes as f64 + num_groups as f64 * group_bytes)
}

#[test]
fn a_quantized_layer_takes_and_reads_little_more_than_its_size_in_the_checkpoint() {
    let Some(cuda) = counting_backend() else { return };
    for (index, (name, ..)) in STORED_FORMATS.into_iter().enumerate() {
        let (matrix, stored_bytes) = stored_matrix(index, [4096, 4096]);
        let free = cuda.memory().unwrap().free;
        let weights = cuda.quantized_matrices(1, &[matrix], None).unwrap();
        let taken = (free - cuda.memory().unwrap().free) as f64 / stored_bytes;

        let mut out = cuda.buffer(1, 4096, Half).unwrap();
        cuda.linear(&zeros(&cuda, 1, 4096), &weights, &mut out).unwrap();
        cuda.synchronize().unwrap();
        let (gemm, sum) = (last_launch("gemm"), last_launch("sum_parts"));
        let moved = (gemm.global_bytes + sum.global_bytes) as f64 / stored_bytes;
        println!("{name}: takes {taken:.3}, moves {moved:.3}, {} bank conflicts", gemm.bank_conflicts);
        assert!(taken <= 1.15 && moved <= 1.1 && gemm.bank_conflicts == 0, "{name}");
    }
}

#[test]
fn quantized_experts_read_little_more_than_the_busy_ones_size_in_the_checkpoint() {
    let Some(mut cuda) = counting_backend() else { return };
    // Qwen3-30B-A3B's hidden size, with fewer and narrower experts.
    let (routing, inputs, outputs) = (Routing { num_experts: 8, top_k: 2 }, 2048, 256);
    for (index, (name, ..)) in STORED_FORMATS.into_iter().enumerate() {
        let (matrix, stored_bytes) = stored_matrix(index, [outputs, inputs]);
        let weights = cuda.quantized_matrices(8, &vec![matrix; 8], None).unwrap();
        let mut logits = cuda.buffer(1, 8, Single).unwrap();
        cuda.write(&[0.0; 8], &mut logits).unwrap();
        let (input, mut routes) = (zeros(&cuda, 1, inputs), cuda.routes(1, routing).unwrap());
        let mut out = cuda.buffer_of_routes(1, routing, outputs).unwrap();
        let mut batch = Batch::default();
        batch.push(&[0], 0, CacheSlots::of_blocks(&[0]));
        let operations = |device: &Cuda| {
            device.route(&logits, &RouterParams { renormalises: true, expert_scales: None }, &mut routes)?;
            device.expert_linear(&input, ExpertInput::Tokens, &routes, &weights, &mut out)
        };
        cuda.forward(&batch, operations).unwrap();
        cuda.synchronize().unwrap();
        let moved = last_launch("expert_gemm").global_bytes as f64 / (2.0 * stored_bytes);
        println!("{name}: moves {moved:.3}");
        assert!(moved <= 1.1, "{name}");
    }
}
