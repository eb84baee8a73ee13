"""The Responses API, as the official client sees it."""

import itertools
import json

import openai
from pydantic import BaseModel, Field
from served import GREEDY, MODEL, Served

QUESTION = {"model": MODEL, "input": "What is the capital of France?"}
ANSWER = "The capital of France is Paris."
PARAMETERS = {"type": "object", "properties": {"city": {"enum": ["Paris"]}}, "required": ["city"]}
TOOL = {"type": "function", "name": "get_weather", "parameters": PARAMETERS, "strict": False}
CALL = {"tools": [TOOL], "tool_choice": {"type": "function", "name": "get_weather"}}
# With it the reply begins as a thought.
THINKING_TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant: <think>"
THINKING = (*GREEDY, "--chat-template", THINKING_TEMPLATE, "--reasoning-parser", "deepseek_r1")


class Capital(BaseModel):
    city: str = Field(max_length=20)


def streamed(client, **request):
    """The kinds of event, with repeats left out, and the response that the client's helper made of them."""
    events = list(client.responses.create(**request, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    with client.responses.stream(**request) as stream:
        stream.until_done()
    kinds = [kind.removeprefix("response.") for kind, _ in itertools.groupby(event.type for event in events)]
    return kinds, events[-1].response


def around_item(*kinds, last="completed"):
    return ["created", "in_progress", "output_item.added", *kinds, "output_item.done", last]


class Responses(Served):
    flags = GREEDY

    def test_answers_whole_and_streamed(self):
        whole = self.client.responses.create(**QUESTION)
        self.assertEqual((whole.output_text, whole.status), (ANSWER, "completed"))
        self.assertEqual((whole.usage.input_tokens, whole.usage.output_tokens), (37, 8))
        kinds, response = streamed(self.client, **QUESTION)
        text = ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"]
        self.assertEqual(kinds, around_item(*text))
        self.assertEqual((response.output_text, response.usage.total_tokens), (ANSWER, 45))

    def test_says_when_it_was_cut_short(self):
        kinds, response = streamed(self.client, **QUESTION, max_output_tokens=3)
        self.assertEqual((kinds[-1], response.incomplete_details.reason), ("incomplete", "max_output_tokens"))
        self.assertEqual((response.output_text, response.output[0].status), ("The capital of", "incomplete"))

    def test_takes_its_own_output_back_as_history(self):
        first = self.client.responses.create(**QUESTION)
        history = [{"role": "user", "content": QUESTION["input"]}, *first.output]
        second = self.client.responses.create(model=MODEL, input=[*history, {"role": "user", "content": "And Italy?"}])
        self.assertIn("Rome", second.output_text)

    def test_parses_into_a_class(self):
        self.assertIsInstance(self.client.responses.parse(**QUESTION, text_format=Capital).output_parsed, Capital)

    def test_calls_a_function_whole_and_streamed(self):
        kinds, response = streamed(self.client, **QUESTION, **CALL)
        self.assertEqual(kinds, around_item("function_call_arguments.delta", "function_call_arguments.done"))
        for (call,) in [response.output, self.client.responses.create(**QUESTION, **CALL).output]:
            self.assertEqual((call.name, json.loads(call.arguments)), ("get_weather", {"city": "Paris"}))

    def test_errors_name_the_field(self):
        for param, fields, words in [
            ("previous_response_id", {"previous_response_id": "resp_1"}, "send the whole conversation"),
            ("body.tools[0].type", {"tools": [{"type": "web_search"}]}, "send a tool of the type function"),
            ("max_output_tokens", {"max_output_tokens": 0}, "max_output_tokens"),
            ("input", {"input": "word " * 9000}, "context"),
        ]:
            with self.subTest(param), self.assertRaisesRegex(openai.BadRequestError, words) as caught:
                self.client.responses.create(**QUESTION | fields)
            self.assertEqual(caught.exception.param, param)
        with self.assertRaisesRegex(openai.NotFoundError, "not stored"):
            self.client.responses.retrieve("resp_1")

    def test_retrieves_the_model_and_is_told_that_it_cannot_embed(self):
        self.assertEqual(self.client.models.retrieve(MODEL).id, MODEL)
        with self.assertRaisesRegex(openai.BadRequestError, "is a model that generates text"):
            self.client.embeddings.create(model=MODEL, input="a")


class ResponsesThroughGateway(Responses):
    through_gateway = True


class Reasoning(Served):
    flags = THINKING
    through_gateway = True

    def test_a_thought_is_an_item_that_can_be_sent_back(self):
        kinds, response = streamed(self.client, **QUESTION, max_output_tokens=5)
        thought = ["content_part.added", "reasoning_text.delta", "reasoning_text.done", "content_part.done"]
        self.assertEqual(kinds, around_item(*thought, last="incomplete"))
        self.assertEqual(response.usage.output_tokens_details.reasoning_tokens, 5)
        history = [*response.output, {"role": "user", "content": "Go on."}]
        (item,) = self.client.responses.create(model=MODEL, input=history, max_output_tokens=5).output
        self.assertEqual((item.type, item.content[0].type), ("reasoning", "reasoning_text"))
