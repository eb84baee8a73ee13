use clap::CommandFactory;

#[test]
fn the_reference_is_current() {
    let introduction = "In a resource, those of `serve` go in `engine.args`. \
        [Differences from vLLM](../from-vllm.md#flags) says what becomes of vLLM's other flags.";
    inflight_reference::check_flags("engine", introduction, inflight_flags::Cli::command());
}
