"""openai_client.py GATEWAY OWN_SERVICE: calls the models that clients.rs has set up, at these two addresses."""

import sys
import unittest

import openai

GATEWAY, OWN_SERVICE = sys.argv[1:]
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]


class SharedGateway(unittest.TestCase):
    def client(self, team, address=GATEWAY):
        options = {"max_retries": 0, "http_client": openai.DefaultHttpxClient(trust_env=False)}
        return self.enterContext(openai.OpenAI(base_url=f"http://{address}/v1", api_key=f"key-{team}", **options))

    def test_each_team_is_listed_its_own_models(self):
        def listed(*client):
            return [model.id for model in self.client(*client).models.list()]

        self.assertEqual(listed("search"), ["base", "canary", "chat", "embed", "sql"])
        self.assertEqual(listed("support"), ["base", "chat"])
        self.assertEqual(listed("support", OWN_SERVICE), ["base"])
        self.assertRaises(openai.AuthenticationError, listed, "nobody")

    def test_each_api_reaches_its_model(self):
        client = self.client("search")
        chunks = client.chat.completions.create(model="chat", messages=QUESTION, temperature=0, stream=True)
        self.assertIn("Paris", "".join(chunk.choices[0].delta.content or "" for chunk in chunks))
        self.assertIn("Paris", client.responses.create(model="chat", input=QUESTION, temperature=0).output_text)
        # This one is at zero.
        self.assertEqual(len(client.embeddings.create(model="embed", input="Paris").data[0].embedding), 384)
        self.assertEqual(client.completions.create(model="sql", prompt=[5], max_tokens=2).model, "sql")

    def test_a_model_that_is_unknown_or_not_the_teams_is_not_found(self):
        for client, model in [(("search",), "other"), (("support",), "sql"), (("support", OWN_SERVICE), "sql")]:
            with self.assertRaises(openai.NotFoundError):
                self.client(*client).completions.create(model=model, prompt=[5])
        self.assertEqual(self.client("support", OWN_SERVICE).completions.create(model="base", prompt=[5]).model, "base")

    def test_past_its_limit_a_team_is_told_to_retry(self):
        client = self.client("support")
        options = {"max_tokens": 200, "stream": True, "extra_body": {"ignore_eos": True}}
        stream = client.completions.create(model="chat", prompt="Once", **options)
        with self.assertRaises(openai.RateLimitError) as refusal:
            self.client("support", OWN_SERVICE).completions.create(model="base", prompt=[5])
        self.assertEqual(refusal.exception.response.headers["retry-after"], "1")
        self.assertEqual(list(stream)[-1].choices[0].finish_reason, "length")

    def test_a_prefix_is_cached_for_its_own_team_alone(self):
        def cached(team):
            reply = self.client(team).completions.create(model="chat", prompt="A secret plan. " * 20, max_tokens=1)
            return reply.usage.prompt_tokens_details.cached_tokens > 0

        self.assertEqual([cached(team) for team in ["search", "support", "search"]], [False, False, True])

    def test_a_route_reaches_both_sides(self):
        client = self.client("search")
        models = {client.completions.create(model="canary", prompt=[5], max_tokens=1).model for _ in range(30)}
        self.assertEqual(models, {"base", "chat"})


unittest.main(argv=sys.argv[:1])
