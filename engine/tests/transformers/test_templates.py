"""Chat templates give the bytes that they give in transformers."""

from pathlib import Path

import transformers
from folders import FolderTest, byte_level_tokenizer, serving, update_json

MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Is 1 < 2?"}]
STEP = {"type": "number", "minimum": 0.00001, "maximum": 1e16, "default": 2.0}
PARAMETERS = {"type": "object", "properties": {"step": STEP}}
TOOLS = [{"type": "function", "function": {"name": "walk", "description": "Go <é>", "parameters": PARAMETERS}}]
# One template a line, which may read VARIABLES.
EXPRESSIONS = (Path(__file__).parent / "expressions.txt").read_text().splitlines()
VARIABLES = {
    "text": " one  twö\n\nthree ",
    "items": [3, 1, 2],
    "floats": [0.00001, 0.0001, 1e15, 1e16, 1.5e300, -0.0, 2.0],
    "object": {"b": 1e-7, "A": [None, True, {}], "é": "🙂"},
}


class Templates(FolderTest):
    def folder_with(self, files, **config):
        folder = self.without_weights("llama3", byte_level_tokenizer())
        update_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast", **config)
        for name, text in files.items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_text(text)
        return folder

    def assert_same_prompt(self, reference, post, tools, variables):
        options = {"tools": tools, "add_generation_prompt": True}
        expected = reference.apply_chat_template(MESSAGES, tokenize=False, **options, **variables)
        tokens = post("/tokenize", messages=MESSAGES, **options, chat_template_kwargs=variables)["tokens"]
        self.assertEqual(reference.decode(tokens), expected)

    def test_jinjas_tests_filters_methods_and_floats(self):
        cases = (f"{{% if case == {case} %}}{source}{{% endif %}}" for case, source in enumerate(EXPRESSIONS))
        folder = self.folder_with({"chat_template.jinja": "".join(cases)})
        reference = transformers.AutoTokenizer.from_pretrained(folder)
        with serving(folder, "--load-format", "dummy") as post:
            for case, source in enumerate(EXPRESSIONS):
                with self.subTest(source):
                    self.assert_same_prompt(reference, post, None, VARIABLES | {"case": case})

    def test_which_template_is_used_with_tools_and_without(self):
        def template(name):
            return name + " {{ tools | tojson }} {{ tools }} {{ eos_token }}"

        listed = [{"name": name, "template": template(f"listed {name}")} for name in ["rag", "tool_use", "default"]]
        default_file = {"chat_template.jinja": template("file")}
        tool_use_file = {"additional_chat_templates/tool_use.jinja": template("tool file")}
        for files, saved in [
            ({}, template("saved")),
            ({}, listed),
            (default_file, listed),
            (default_file | tool_use_file, None),
            (default_file | tool_use_file, listed),
        ]:
            folder = self.folder_with(files, chat_template=saved, eos_token="</s>")
            reference = transformers.AutoTokenizer.from_pretrained(folder)
            with self.subTest(files=list(files), saved=saved), serving(folder, "--load-format", "dummy") as post:
                for tools in [None, TOOLS]:
                    self.assert_same_prompt(reference, post, tools, {})

    def test_continuing_the_final_message(self):
        for content in ["{{ message.content }}", "{{ message.content | trim }}"]:
            template = "{% for message in messages %}<{{ message.role }}>" + content + "</end>\n{% endfor %}"
            folder = self.folder_with({"chat_template.jinja": template})
            reference = transformers.AutoTokenizer.from_pretrained(folder)
            options = {"continue_final_message": True, "add_generation_prompt": False}
            with serving(folder, "--load-format", "dummy") as post:
                for start in ["Yes", "Yes, since ", "end", "Is 1 < 2?"]:
                    with self.subTest(content=content, start=start):
                        messages = [*MESSAGES, {"role": "assistant", "content": start}]
                        tokens = post("/tokenize", messages=messages, **options)["tokens"]
                        expected = reference.apply_chat_template(messages, tokenize=False, **options)
                        self.assertEqual(reference.decode(tokens), expected)

    def test_special_tokens_from_either_file(self):
        older = '{"bos_token": {"content": "<old>"}, "eos_token": "</old>"}'
        files = {
            "chat_template.jinja": "{{ bos_token }} {{ eos_token }} {{ pad_token }}",
            "special_tokens_map.json": older,
        }
        for config in [{}, {"bos_token": None, "eos_token": "</s>"}, {"eos_token": "</s>", "added_tokens_decoder": {}}]:
            folder = self.folder_with(files, **config)
            with self.subTest(**config), serving(folder, "--load-format", "dummy") as post:
                self.assert_same_prompt(transformers.AutoTokenizer.from_pretrained(folder), post, None, {})
