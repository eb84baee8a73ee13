"""Published models give the embeddings and scores that they give in sentence-transformers. It prints how close."""

import unittest

import numpy
from folders import serving
from scoring import EMULATOR, needs_emulator
from sentence_transformers import CrossEncoder, SentenceTransformer
from test_pooling import embed, score

MINI_LM, E5, CROSS_ENCODER = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "intfloat/e5-small-v2",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
)
QUERIES = ["How many people live in Lisbon?", "why does bread rise", "query: restart a pod without losing requests"]
SHORT_TEXTS = [
    "About 550,000 people live in Lisbon, and close to three million in the area around it.",
    "Yeast turns sugar into carbon dioxide, which the gluten in the dough traps.",
]
TEXTS = [
    *QUERIES,
    *SHORT_TEXTS,
    "",
    "?",
    "passage: On SIGTERM the server stops taking requests,\r\n\tand finishes those that it has.",
    "Ça coûte 12,50 € — naïve Straße, 東京は大きい, Привет 🙂",
    'fn main() { let x: Vec<u8> = vec![0x1f; 3]; println!("{x:?}"); } // [SEP] [CLS]',
    *(" ".join(f"Train {n} leaves platform {n % 7} at {n % 24}:{n % 60:02}." for n in range(n)) for n in [4, 16, 99]),
]


def lowest_cosine(model, texts, *flags):
    expected = SentenceTransformer(model).encode(texts)
    with serving(model, *flags) as post:
        actual = numpy.array(embed(post, texts))
    numpy.testing.assert_allclose(numpy.linalg.norm(actual, axis=1), numpy.linalg.norm(expected, axis=1), rtol=1e-3)
    cosines = (actual * expected).sum(1) / numpy.linalg.norm(actual, axis=1) / numpy.linalg.norm(expected, axis=1)
    print(f"{model} {' '.join(flags)}: the lowest cosine is {cosines.min():.7f}")
    return cosines.min()


def largest_difference(queries, texts, *flags):
    pairs = [(query, text) for query in queries for text in texts]
    with serving(CROSS_ENCODER, *flags) as post:
        actual = score(post, *zip(*pairs, strict=True))
    difference = numpy.abs(actual - CrossEncoder(CROSS_ENCODER).predict(pairs)).max()
    print(f"{CROSS_ENCODER} {' '.join(flags)}: scores differ by at most {difference:.4f}")
    return difference


class RealModels(unittest.TestCase):
    def test_embeddings(self):
        for model in [MINI_LM, E5]:
            with self.subTest(model):
                self.assertGreater(lowest_cosine(model, TEXTS), 0.9995)

    def test_embeddings_in_int8(self):
        self.assertGreater(lowest_cosine(MINI_LM, TEXTS, "--quantization", "int8"), 0.99)

    def test_scores(self):
        self.assertLess(largest_difference(QUERIES, [text for text in TEXTS if text]), 0.02)

    @needs_emulator
    def test_embeddings_on_cuda(self):
        for model in [MINI_LM, E5]:
            with self.subTest(model):
                self.assertGreater(lowest_cosine(model, QUERIES[:1] + SHORT_TEXTS, *EMULATOR), 0.9995)

    @needs_emulator
    def test_scores_on_cuda(self):
        self.assertLess(largest_difference(QUERIES[:2], SHORT_TEXTS, *EMULATOR), 0.02)
