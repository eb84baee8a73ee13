//! Swaps leave nothing behind. The benchmark `swaps` does the same with larger models.

use tokio::process::Command;

use super::{PoolEngine, command, completion, text_of, tiny};
use crate::cuda::emulated;

/// Threads and open files, which a leak of one for each swap would show in at once.
fn handles(engine: &PoolEngine) -> usize {
    let count =
        |folder| std::fs::read_dir(format!("/proc/{}/{folder}", engine.process.child.id().unwrap())).unwrap().count();
    count("task") + count("fd")
}

async fn assert_swaps_leak_nothing(command: Command, num_swaps: usize) {
    let engine = PoolEngine::start(command).await;
    let mut texts = Vec::new();
    let mut at_start = 0;
    for (index, model) in [tiny("llama3"), tiny("qwen2")].iter().cycle().take(num_swaps).enumerate() {
        engine.serve(model).await;
        texts.push(text_of(engine.post_for(&model.key, &completion()).await).await);
        assert_eq!(texts[index], texts[index % 2]);
        if index == 1 {
            at_start = handles(&engine);
        }
    }
    // Threads for blocking work linger for a while, and their number varies.
    assert!(handles(&engine) < at_start + num_swaps / 2, "from {at_start} to {}", handles(&engine));
}

#[tokio::test]
async fn swaps_on_the_cpu_do_not_each_leave_a_thread_or_a_file() {
    assert_swaps_leak_nothing(command(), 40).await;
}

#[tokio::test]
async fn swaps_on_a_gpu_give_back_all_its_memory() {
    let Some(mut command) = emulated(command()) else { return };
    // One cache fits, and two do not.
    command.env("INFLIGHT_EMULATOR_MEMORY_BYTES", "200000000").args(["--kv-cache-memory-bytes", "110MB"]);
    assert_swaps_leak_nothing(command, 12).await;
}
