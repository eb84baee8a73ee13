"""Embeddings and scores of tiny models are those of sentence-transformers, whatever the folder asks for."""

import base64
import concurrent.futures
import json
import random

import encoders
import numpy
from encoders import MAX_TOKENS, WORDS, embedding_folder, modules, plain_folder, ranking_folder
from folders import FolderTest, Refused, edit_tensors, new_folder, serving, update_json, without
from scoring import EMULATOR, needs_emulator
from sentence_transformers import CrossEncoder, SentenceTransformer

# Of the reference's largest number.
CPU_BOUND, CUDA_BOUND = 0.002, 0.04
# Around the edges of tiles, and beyond the context.
TEXTS = [" ".join(random.Random(length).choices(WORDS, k=length)) for length in [0, 1, 5, 14, 15, 31, 63, 78, 79, 200]]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


def embed(post, texts=TEXTS, **options):
    return [entry["embedding"] for entry in post("/v1/embeddings", input=texts, **options)["data"]]


def score(post, queries, documents, **options):
    return [entry["score"] for entry in post("/v1/score", queries=queries, documents=documents, **options)["data"]]


class PoolingTest(FolderTest):
    def assert_close(self, actual, expected, bound=CPU_BOUND):
        numpy.testing.assert_allclose(actual, expected, rtol=0, atol=bound * numpy.abs(expected).max())

    def assert_same_embeddings(self, folder, *flags, texts=TEXTS, bound=CPU_BOUND):
        with serving(folder, *flags) as post:
            self.assert_close(embed(post, texts), SentenceTransformer(str(folder)).encode(texts), bound)

    def assert_same_scores(self, folder, *flags, bound=CPU_BOUND):
        pairs = [(query, document) for query in TEXTS[1::3] + TEXTS[-1:] for document in TEXTS[1:]]
        with serving(folder, *flags) as post:
            self.assert_close(score(post, *zip(*pairs, strict=True)), CrossEncoder(str(folder)).predict(pairs), bound)


class Embeddings(PoolingTest):
    def test_each_way_of_pooling_in_each_encoder(self):
        for family in ["bert", "xlm-roberta"]:
            with self.subTest(family):
                self.assert_same_embeddings(embedding_folder(family, MODES))

    def test_qwen3_embedding_also_in_chunks(self):
        for flags in [[], ["--max-num-batched-tokens", "32"]]:
            self.assert_same_embeddings(encoders.qwen_embedding_folder(), *flags)

    @needs_emulator
    def test_on_cuda(self):
        folders = {family: embedding_folder(family, MODES) for family in ["bert", "xlm-roberta"]}
        for family, folder in (folders | {"qwen3": encoders.qwen_embedding_folder()}).items():
            with self.subTest(family):
                self.assert_same_embeddings(folder, *EMULATOR, "--max-num-batched-tokens", "128", bound=CUDA_BOUND)

    def test_a_folder_that_only_transformers_saved(self):
        self.assert_same_embeddings(plain_folder("bert"))

    def test_normalising_a_default_prompt_and_a_shorter_embedding(self):
        self.assert_same_embeddings(embedding_folder("bert", "cls", modules.Normalize()))
        settings = {"prompts": {"query": "w7 w8 "}, "default_prompt_name": "query", "truncate_dim": 20}
        self.assert_same_embeddings(embedding_folder("xlm-roberta", **settings))

    def test_a_prompt_that_the_request_names(self):
        folder = encoders.qwen_embedding_folder()
        with serving(folder) as post:
            for name in ["query", "document"]:
                expected = SentenceTransformer(str(folder)).encode(TEXTS, prompt_name=name)
                self.assert_close(embed(post, prompt_name=name), expected)
            with self.assertRaisesRegex(Refused, 'no prompt qeury; it has .*"query"'):
                embed(post, prompt_name="qeury")

    def test_a_text_whose_tokens_lie_far_apart(self):
        self.assert_same_embeddings(embedding_folder("bert"), texts=[(" " * 100).join(WORDS), " ".join(WORDS * 20)])

    def test_the_files_of_older_releases(self):
        folder = embedding_folder("bert")
        flags = {"word_embedding_dimension": 48, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}
        (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
        (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 20, "do_lower_case": True}))
        self.assert_same_embeddings(folder, texts=[text.upper() for text in TEXTS])

    def test_the_side_that_is_cut(self):
        folder = embedding_folder("bert")
        update_json(folder / "tokenizer_config.json", truncation_side="left")
        self.assert_same_embeddings(folder)

    def test_robertas_padding_in_a_text_takes_no_position(self):
        self.assert_same_embeddings(embedding_folder("xlm-roberta"), texts=["w1 <pad> w2 w3"])

    def test_a_text_gets_the_same_numbers_whatever_shares_its_step(self):
        with serving(embedding_folder("bert")) as post, concurrent.futures.ThreadPoolExecutor(8) as threads:
            alone = [embed(post, text)[0] for text in TEXTS]
            for together in threads.map(lambda _: embed(post), range(8)):
                self.assert_close(together, alone, bound=1e-5)

    def test_dimensions_base64_token_ids_and_truncation(self):
        folder = embedding_folder("bert", "mean", modules.Normalize())
        reference = SentenceTransformer(str(folder))
        with serving(folder) as post:
            shortened = reference.encode(TEXTS, truncate_dim=16, normalize_embeddings=True)
            self.assert_close(embed(post, dimensions=16), shortened)
            packed = [numpy.frombuffer(base64.b64decode(text), "<f4") for text in embed(post, encoding_format="base64")]
            numpy.testing.assert_array_equal(packed, numpy.float32(embed(post)))
            self.assertEqual(embed(post, reference.tokenizer(TEXTS)["input_ids"]), embed(post))
            usage = post("/v1/embeddings", input=TEXTS[-2:])["usage"]
            self.assertEqual((usage["prompt_tokens"], usage["total_tokens"]), (2 * MAX_TOKENS, 2 * MAX_TOKENS))
            reference.max_seq_length = 9
            self.assert_close(embed(post, truncate_prompt_tokens=9), reference.encode(TEXTS))

    def test_an_embedding_model_ranks_by_cosine(self):
        folder = embedding_folder("bert")
        reference = SentenceTransformer(str(folder))
        expected = reference.similarity(reference.encode(TEXTS[3]), reference.encode(TEXTS))[0].numpy()
        with serving(folder) as post:
            self.assert_close(score(post, TEXTS[3], TEXTS), expected)


class Scores(PoolingTest):
    def test_each_encoder_with_pairs_that_are_cut(self):
        for family in ["bert", "xlm-roberta"]:
            with self.subTest(family):
                self.assert_same_scores(ranking_folder(family))

    @needs_emulator
    def test_on_cuda(self):
        for family in ["bert", "xlm-roberta"]:
            with self.subTest(family):
                flags = [*EMULATOR, "--max-num-batched-tokens", "128"]
                self.assert_same_scores(ranking_folder(family), *flags, bound=CUDA_BOUND)

    def test_the_activation_that_the_folder_names(self):
        folder = new_folder(ranking_folder("bert"))
        update_json(folder / "config.json", sbert_ce_default_activation_function="torch.nn.modules.linear.Identity")
        self.assert_same_scores(folder)

    def test_rerank_gives_the_best_first(self):
        folder = ranking_folder("bert")
        expected = CrossEncoder(str(folder)).rank(TEXTS[2], TEXTS[1:], top_k=3, return_documents=True)
        with serving(folder) as post:
            results = post("/v1/rerank", query=TEXTS[2], documents=TEXTS[1:], top_n=3)["results"]
            with self.assertRaisesRegex(Refused, "is a reranking model, and cannot give embeddings"):
                embed(post)
        self.assertEqual(
            [(result["index"], result["document"]["text"]) for result in results],
            [(entry["corpus_id"], entry["text"]) for entry in expected],
        )


class Refusals(PoolingTest):
    def test_what_would_give_other_numbers_is_named(self):
        self.assert_refused("has a module Dense", embedding_folder("bert", "mean", modules.Dense(48, 8)))
        self.assert_refused("has 3 labels", ranking_folder("bert", num_labels=3))
        self.assert_refused("must be its last token's", embedding_folder("qwen3", "mean"))
        folder = encoders.qwen_embedding_folder()
        update_json(folder / "sentence_bert_config.json", modality_config={"text": {}, "message": {}})
        self.assert_refused("through a chat template", folder)
        self.assert_refused("hidden_act", plain_folder("bert", hidden_act="relu"))

    def test_a_file_that_is_missing_or_damaged_is_named(self):
        folder = embedding_folder("bert")
        update_json(folder / "1_Pooling/config.json", pooling_mode="median")
        self.assert_refused(r"(?s)1_Pooling/config.json.*median", folder)
        (folder / "1_Pooling/config.json").unlink()
        self.assert_refused("has no 1_Pooling/config.json", folder)
        update_json(folder / "config_sentence_transformers.json", default_prompt_name="Q")
        self.assert_refused("default_prompt_name", folder)
        folder = embedding_folder("bert")
        edit_tensors(folder, without("encoder.layer.1.output.dense.bias"))
        self.assert_refused("encoder.layer.1.output.dense.bias", folder)

    def test_flags_that_an_encoder_cannot_follow(self):
        self.assert_refused("cannot generate", plain_folder("bert"), "--runner", "generate")
        self.assert_refused("(?i)lora", plain_folder("bert"), "--enable-lora")
        self.assert_refused("--max-model-len", plain_folder("bert"), "--max-model-len", "500")
