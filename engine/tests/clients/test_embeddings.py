"""Embeddings, as the official client and LangChain see them."""

import math

import anthropic
import openai
from langchain_openai import OpenAIEmbeddings
from served import Served

TEXTS = ["Lisbon is the capital of Portugal.", "Yeast makes bread rise.", "Ça coûte 12 € à 東京 🙂", "1", "the"]


class Embeddings(Served):
    model = "sentence-transformers/all-MiniLM-L6-v2"

    def embed(self, texts, **options):
        reply = self.client.embeddings.create(model=self.model, input=texts, encoding_format="float", **options)
        return [entry.embedding for entry in reply.data]

    def assert_same(self, embeddings, expected):
        for one, other in zip(embeddings, expected, strict=True):
            self.assertLess(math.dist(one, other), 1e-5)

    def test_the_official_client(self):
        # By default it asks for base64, which its own strict types do not allow.
        with openai.OpenAI() as client:
            reply = client.embeddings.create(model=self.model, input=TEXTS)
        self.assert_same([entry.embedding for entry in reply.data], self.embed(TEXTS))
        (short,) = self.embed(TEXTS[0], dimensions=64)
        self.assertEqual((len(short), round(math.hypot(*short), 5)), (64, 1))

    def test_langchain_which_sends_ids_of_openais_vocabulary(self):
        embeddings = OpenAIEmbeddings(model=self.model)
        self.assert_same(embeddings.embed_documents(TEXTS), self.embed(TEXTS))
        self.assert_same([embeddings.embed_query(text) for text in TEXTS], self.embed(TEXTS))

    def test_errors_name_the_field(self):
        for param, options in [("dimensions", {"dimensions": 385}), ("input", {"input": []})]:
            with self.assertRaises(openai.BadRequestError) as caught:
                self.client.embeddings.create(**{"model": self.model, "input": "a"} | options)
            self.assertEqual(caught.exception.param, param)

    def test_ids_of_the_models_own_need_its_special_tokens_or_a_word_that_they_have_none(self):
        self.assert_same(self.embed([101, 7592, 2088, 102]), self.embed("hello world"))
        plain = {"extra_body": {"add_special_tokens": False}}
        self.assert_same(self.embed([7592, 2088], **plain), self.embed("hello world", **plain))
        self.assertRaisesRegex(openai.BadRequestError, "set add_special_tokens to false", self.embed, [64] * 9)

    def test_each_way_to_chat_is_told_what_the_model_does(self):
        chat = {"model": self.model, "messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
        words = "is an embedding model.*/v1/embeddings"
        self.assertRaisesRegex(openai.BadRequestError, words, self.client.chat.completions.create, **chat)
        self.assertRaisesRegex(openai.BadRequestError, words, self.client.responses.create, input="Hi")
        self.assertRaisesRegex(anthropic.BadRequestError, words, self.anthropic.messages.create, **chat)


class EmbeddingsThroughGateway(Embeddings):
    through_gateway = True
