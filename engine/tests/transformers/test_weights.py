"""A folder that transformers loads gives the engine the same log-probabilities."""

import json
import shutil

import torch
import transformers
from folders import TINY, FolderTest, edit_tensors, serving, update_json, without

PROMPT = [5, 17, 90, 3, 150, 42, 8, 199]
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"


class Weights(FolderTest):
    def assert_same_logprobs(self, folder):
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        with torch.no_grad():
            logprobs = model(torch.tensor([PROMPT])).logits[0].log_softmax(-1)
        expected = logprobs[range(len(PROMPT) - 1), PROMPT[1:]]
        with serving(folder) as post:
            reply = post("/v1/completions", prompt=PROMPT, echo=True, logprobs=0, max_tokens=0)
        served = torch.tensor(reply["choices"][0]["logprobs"]["token_logprobs"][1:])
        torch.testing.assert_close(served, expected, atol=0.02, rtol=0)

    def test_tied_in_the_config_beside_a_head_that_differs(self):
        folder = self.copy_of("mistral")
        update_json(folder / "config.json", tie_word_embeddings=True)
        self.assert_same_logprobs(folder)

    def test_tied_and_stored_twice(self):
        folder = self.copy_of("llama3")
        edit_tensors(folder, lambda tensors: tensors | {HEAD: tensors[EMBEDDING].float()})
        self.assert_same_logprobs(folder)

    def test_tied_and_stored_as_the_head(self):
        folder = self.copy_of("mistral")
        update_json(folder / "config.json", tie_word_embeddings=True)
        edit_tensors(folder, without(EMBEDDING))
        self.assert_same_logprobs(folder)

    def test_saved_from_the_model_without_its_head(self):
        folder = self.copy_of("llama3")
        edit_tensors(folder, lambda tensors: {name.removeprefix("model."): it for name, it in tensors.items()})
        self.assert_same_logprobs(folder)

    def test_with_tensors_that_nothing_reads(self):
        folder = self.copy_of("llama3")
        unread = {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(3), "steps": torch.tensor([7])}
        edit_tensors(folder, lambda tensors: tensors | unread)
        self.assert_same_logprobs(folder)

    def test_a_stale_index_beside_the_single_file(self):
        folder = self.copy_of("mistral")
        shutil.copy(TINY / "qwen2" / "model.safetensors.index.json", folder)
        self.assert_same_logprobs(folder)
        for shard in (TINY / "qwen2").glob("model-*"):
            shutil.copy(shard, folder)
        self.assert_same_logprobs(folder)

    def test_another_checkpoint_beside_the_shards(self):
        folder = self.copy_of("qwen2")
        shutil.copy(TINY / "mistral" / "model.safetensors", folder / "consolidated.safetensors")
        self.assert_same_logprobs(folder)

    def test_weights_that_the_config_names(self):
        folder = self.copy_of("mistral")
        (folder / "model.safetensors").rename(folder / "other.safetensors")
        update_json(folder / "config.json", transformers_weights="other.safetensors")
        self.assert_same_logprobs(folder)

    def test_a_config_that_leaves_out_what_has_a_default(self):
        folder = self.copy_of("llama-bias")
        config = json.loads((folder / "config.json").read_text())
        for key in ["architectures", "max_position_embeddings", "rms_norm_eps", "rope_parameters", "hidden_act"]:
            del config[key]
        (folder / "config.json").write_text(json.dumps(config | {"unread": float("inf")}))
        self.assert_same_logprobs(folder)

    def test_generation_configs_as_they_are_found(self):
        for text in [
            '{"do_sample": true, "top_k": 50.0, "max_new_tokens": 20.0}',
            '{"do_sample": true, "top_k": 0, "top_p": null, "temperature": 1, "eos_token_id": [2, 3]}',
            '{"do_sample": false, "temperature": 0.0, "repetition_penalty": 1, "pad_token_id": null}',
            '{"eos_token_id": null, "max_time": Infinity}',
            '{"top_k": 5,}',
            "",
        ]:
            with self.subTest(text):
                folder = self.copy_of("mistral")
                (folder / "generation_config.json").write_text(text)
                self.assert_same_logprobs(folder)

    def test_a_default_written_as_a_float_is_used(self):
        folder = self.copy_of("mistral")
        update_json(folder / "generation_config.json", do_sample=True, top_k=1.0)
        with serving(folder) as post:
            greedy = post("/v1/completions", prompt=PROMPT, temperature=0)["choices"][0]["text"]
            self.assertEqual(post("/v1/completions", prompt=PROMPT)["choices"][0]["text"], greedy)
