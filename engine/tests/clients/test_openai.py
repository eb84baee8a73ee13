"""Chats, completions and errors, as the official client sees them."""

import openai
from served import MODEL, Served

QUESTION = {
    "model": MODEL,
    "messages": [{"role": "user", "content": "What is the capital of France?"}],
    "temperature": 0,
}
ANSWER = "The capital of France is Paris."


class OpenAIClient(Served):
    def test_lists_the_model(self):
        self.assertEqual([model.id for model in self.client.models.list()], [MODEL])

    def test_chats_with_logprobs_and_metrics(self):
        reply = self.client.chat.completions.create(
            **QUESTION, logprobs=True, top_logprobs=2, extra_body={"return_metrics": True}
        )
        self.assertEqual((reply.choices[0].message.content, reply.choices[0].finish_reason), (ANSWER, "stop"))
        self.assertEqual([top.token for top in reply.choices[0].logprobs.content[0].top_logprobs], ["The", "Paris"])
        self.assertEqual(len(reply.metrics["inter_token_latencies_ms"]), reply.usage.completion_tokens - 1)

    def test_streams_two_choices_through_the_helper(self):
        with self.client.chat.completions.stream(**QUESTION, n=2, stream_options={"include_usage": True}) as stream:
            reply = stream.get_final_completion()
        self.assertEqual([choice.message.content for choice in reply.choices], [ANSWER, ANSWER])
        self.assertEqual((reply.usage.prompt_tokens, reply.usage.completion_tokens), (37, 16))

    def test_takes_its_own_message_back_as_history(self):
        first = self.client.chat.completions.create(**QUESTION).choices[0].message
        messages = [*QUESTION["messages"], first.model_dump(), {"role": "user", "content": "And of Italy?"}]
        self.assertIn(
            "Rome", self.client.chat.completions.create(**QUESTION | {"messages": messages}).choices[0].message.content
        )

    def test_completes_a_list_of_prompts(self):
        prompts = ["The capital of France is", "One, two, three,"]
        reply = self.client.completions.create(model=MODEL, prompt=prompts, temperature=0, stop=[".", ","], logprobs=1)
        self.assertEqual([choice.text for choice in reply.choices], [" Paris", " four"])

    def test_raises_the_right_errors(self):
        with self.assertRaisesRegex(openai.BadRequestError, "temperature"):
            self.client.chat.completions.create(**QUESTION | {"temperature": -1}, stream=True)
        with self.assertRaises(openai.NotFoundError):
            self.client.chat.completions.create(**QUESTION | {"model": "other"})
        with self.assertRaises(openai.AuthenticationError):
            self.client.with_options(api_key="wrong").models.list()


class OpenAIClientThroughGateway(OpenAIClient):
    through_gateway = True
