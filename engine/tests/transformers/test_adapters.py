"""LoRA adapters against peft."""

import torch
from adapters import CASES, WEIGHTS, adapter, save_random_adapter
from checkpoints import QUANTIZABLE_RECIPES, build, folder_of, model_of
from folders import FolderTest, edit_tensors, new_folder, serving, update_json
from scoring import (
    CHUNKS,
    CPU_BOUND,
    CUDA_BOUND,
    EMULATOR,
    PROMPT,
    all_at_once,
    needs_emulator,
    reply,
    scores,
    short_scores,
    worst_difference,
    worst_without_near_ties,
)

EMULATED_CASES = ["rank-40", "granite", "phi3", "qwen3.5", "qwen3-moe", "over-gptq-desc-act"]
# These have one base, and differ in rank and in the modules that they adapt.
SIBLINGS = ["all-linear", "q-and-v", "patterns", "rank-5"]
BASE = "qwen2-128"


def lora_flags(**folders):
    return ["--enable-lora", "--lora-modules", *(f"{name}={folder}" for name, folder in folders.items())]


def serving_adapters(names, *flags):
    folders = {name: adapter(name).folder for name in names}
    return serving(adapter(names[0]).base_folder, "--served-model-name", "base", *flags, *lora_flags(**folders))


def rank_flags(name):
    return ["--max-lora-rank", "64"] if name == "rank-40" else []


def reference_for(name):
    return model_of(BASE) if name == "base" else adapter(name).adapted


def scores_of_all(score, post, names):
    return all_at_once(lambda name: score(post, model=name), names)


class Adapters(FolderTest):
    def test_each_adapter_matches_on_the_cpu(self):
        for name in CASES:
            with self.subTest(name), serving_adapters([name], *CHUNKS, *rank_flags(name)) as post:
                scored = scores(post, model=name)
                worst = worst_difference(adapter(name).adapted, *scored)
                print(f"{name}: {worst:.4f}")
                self.assertLess(worst, CPU_BOUND)
                self.assertGreater(worst_difference(adapter(name).base, *scored), CUDA_BOUND)
                self.assertLess(worst_difference(adapter(name).base, *scores(post, model="base")), CPU_BOUND)

    @needs_emulator
    def test_each_layout_of_modules_matches_on_the_emulator(self):
        for name in EMULATED_CASES:
            with self.subTest(name), serving_adapters([name], *EMULATOR, *rank_flags(name)) as post:
                worst = worst_without_near_ties(adapter(name).adapted, *short_scores(post, model=name))
                print(f"{name}, emulated: {worst:.4f}")
                self.assertLess(worst, CUDA_BOUND)

    def test_more_adapters_than_slots_and_the_base_are_served_at_once_on_the_cpu(self):
        names = [*SIBLINGS, "base"] * 2
        for max_loras in ["1", "2", "4"]:
            with serving_adapters(SIBLINGS, *CHUNKS, "--max-loras", max_loras) as post:
                replies = scores_of_all(scores, post, names)
            for name, scored in zip(names, replies, strict=True):
                with self.subTest(name, max_loras=max_loras):
                    self.assertLess(worst_difference(reference_for(name), *scored), CPU_BOUND)

    @needs_emulator
    def test_more_adapters_than_slots_and_the_base_are_served_at_once_on_the_emulator(self):
        names = [*SIBLINGS, "base"]
        with serving_adapters(SIBLINGS, *EMULATOR, "--max-loras", "2") as post:
            replies = scores_of_all(short_scores, post, names)
        for name, scored in zip(names, replies, strict=True):
            with self.subTest(name):
                self.assertLess(worst_difference(reference_for(name), *scored), CUDA_BOUND)

    def test_a_cached_prefix_serves_only_the_adapter_that_computed_it(self):
        names = ["base", "all-linear", "q-and-v"]
        with serving_adapters(names[1:], "--enable-prompt-tokens-details") as post:
            for expected in [0, 80]:
                for name in names:
                    usage = reply(post, PROMPT, 1, model=name)["usage"]
                    self.assertEqual(usage["prompt_tokens_details"]["cached_tokens"], expected, name)


class Refusals(FolderTest):
    def assert_adapter_refused(self, cause, folder, *flags, base=BASE):
        self.assert_refused(cause, folder_of(base), *flags, *lora_flags(tuned=folder))

    def test_a_setting_that_is_not_implemented_is_refused_by_name(self):
        for key, value in [
            # These two leave out modules that the file has weights for.
            ("target_modules", ["v_proj"]),
            ("layers_to_transform", 0),
            ("peft_type", "IA3"),
            ("peft_type", "ADALORA"),
            ("use_dora", True),
            ("bias", "all"),
            ("bias", "lora_only"),
            ("lora_bias", True),
            ("modules_to_save", ["norm"]),
            ("target_parameters", ["mlp.experts.gate_up_proj"]),
            ("trainable_token_indices", [0, 5]),
            ("trainable_token_indices", {"embed_tokens": [0, 5]}),
            ("layer_replication", [[0, 2], [1, 2]]),
            ("alora_invocation_tokens", [5, 6]),
            ("use_qalora", True),
            ("use_bdlora", {"target_modules_bd_a": ["o_proj"], "target_modules_bd_b": ["q_proj"], "nblocks": 2}),
            ("arrow_config", {"top_k": 3, "router_temperature": 1.0}),
            ("kasa_config", {"beta": 1e-4, "gamma": 1e-3}),
            # Each of these changes the base's weights too.
            *(
                ("init_lora_weights", it)
                for it in ["pissa", "pissa_niter_4", "olora", "corda", "astra", "loftq", "lora_ga"]
            ),
        ]:
            folder = new_folder(copy_of=adapter("all-linear").folder)
            update_json(folder / "adapter_config.json", **{key: value})
            with self.subTest(key, value=value):
                self.assert_adapter_refused(rf"\b{key}\b", folder)

    def test_an_adapter_on_the_embedding_or_the_head_is_refused(self):
        for module in ["embed_tokens", "lm_head"]:
            folder = save_random_adapter(model_of(BASE), {"target_modules": ["q_proj", module]})
            with self.subTest(module):
                self.assert_adapter_refused(module, folder)

    def test_an_adapter_on_experts_is_refused(self):
        base = CASES["qwen3-moe"].base
        # peft now adapts all of a layer's experts as one parameter.
        fused = save_random_adapter(model_of(base), {"target_modules": ["q_proj", "down_proj"], "lora_dropout": 0})
        self.assert_adapter_refused("target_parameters|experts", fused, base=base)

        # With transformers 4, each expert was a module.
        separate = new_folder(copy_of=adapter("qwen3-moe").folder)
        module = "base_model.model.model.layers.0.mlp.experts.0.down_proj"
        added = {f"{module}.lora_A.weight": torch.ones(16, 24), f"{module}.lora_B.weight": torch.ones(40, 16)}
        edit_tensors(separate, lambda tensors: tensors | added, WEIGHTS)
        self.assert_adapter_refused(r"experts\.0\.down_proj", separate, base=base)

    def test_a_rank_above_the_limit_is_refused(self):
        self.assert_adapter_refused("max-lora-rank", adapter("rank-40").folder, base="llama-128")
        # Its `r` is 8, and only `rank_pattern` goes beyond.
        self.assert_adapter_refused("max-lora-rank", adapter("patterns").folder, "--max-lora-rank", "8")

    def test_an_adapter_for_another_model_is_refused(self):
        with self.subTest("wider"):
            self.assert_adapter_refused(r"layers\.\d\.\w+\.\w+_proj", adapter("over-fp8").folder)
        with self.subTest("deeper"):
            deeper = save_random_adapter(build(QUANTIZABLE_RECIPES[BASE], num_hidden_layers=3), {})
            self.assert_adapter_refused(r"layers\.2\.", deeper)
