"""The Messages API, as Anthropic's client sees it."""

import anthropic
from served import GREEDY, MODEL, Served
from test_responses import ANSWER, PARAMETERS, THINKING, Capital

PROMPT = {"model": MODEL, "messages": [{"role": "user", "content": "What is the capital of France?"}]}
QUESTION = PROMPT | {"max_tokens": 1024}


def whole_and_streamed(client, **request):
    with client.messages.stream(**request) as stream:
        return [client.messages.create(**request), stream.get_final_message()]


class Messages(Served):
    flags = GREEDY

    def test_answers(self):
        for message in whole_and_streamed(self.anthropic, **QUESTION):
            self.assertEqual(([block.text for block in message.content], message.stop_reason), ([ANSWER], "end_turn"))
            self.assertEqual((message.usage.input_tokens, message.usage.output_tokens), (37, 8))
        self.assertEqual(self.anthropic.messages.count_tokens(**PROMPT).input_tokens, 37)

    def test_says_why_it_stopped(self):
        for message in whole_and_streamed(self.anthropic, **QUESTION, stop_sequences=["none", " is"]):
            self.assertEqual(message.content[0].text, "The capital of France")
            self.assertEqual((message.stop_reason, message.stop_sequence), ("stop_sequence", " is"))
        for message in whole_and_streamed(self.anthropic, **PROMPT, max_tokens=2):
            self.assertEqual((message.content[0].text, message.stop_reason), ("The capital", "max_tokens"))

    def test_continues_the_assistants_last_words(self):
        messages = [*PROMPT["messages"], {"role": "assistant", "content": "The capital of France"}]
        reply = self.anthropic.messages.create(**QUESTION | {"messages": messages})
        self.assertEqual(reply.content[0].text, " is Paris.")

    def test_uses_a_tool(self):
        tools = {"tools": [{"name": "get_weather", "input_schema": PARAMETERS}], "tool_choice": {"type": "any"}}
        for message in whole_and_streamed(self.anthropic, **QUESTION, **tools):
            call = message.content[0]
            self.assertEqual((call.name, call.input), ("get_weather", {"city": "Paris"}))
            self.assertEqual(message.stop_reason, "tool_use")

    def test_parses_into_a_class(self):
        self.assertIsInstance(self.anthropic.messages.parse(**QUESTION, output_format=Capital).parsed_output, Capital)

    def test_the_key_may_come_as_x_api_key_which_older_clients_send(self):
        def count(key):
            headers = {"Authorization": anthropic.omit, "X-Api-Key": key}
            return self.anthropic.messages.count_tokens(**PROMPT, extra_headers=headers).input_tokens

        self.assertEqual(count("key"), 37)
        self.assertRaises(anthropic.AuthenticationError, count, "wrong")

    def test_errors_have_its_shape_and_name_the_field(self):
        image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ""}}
        for key, fields, error, kind, words in [
            ("key", {"max_tokens": 0}, anthropic.BadRequestError, "invalid_request_error", "max_tokens"),
            ("key", {"stop_sequences": [1]}, anthropic.BadRequestError, "invalid_request_error", "stop_sequences"),
            ("key", {"system": [image]}, anthropic.BadRequestError, "invalid_request_error", "system"),
            ("key", {"model": "other"}, anthropic.NotFoundError, "not_found_error", "other"),
            ("wrong", {}, anthropic.AuthenticationError, "authentication_error", "key"),
        ]:
            with self.assertRaises(error) as caught:
                self.anthropic.with_options(api_key=key).messages.create(**QUESTION | fields)
            body = anthropic.types.ErrorResponse.model_validate(caught.exception.body)
            self.assertEqual(body.error.type, kind)
            self.assertIn(words, body.error.message)


class MessagesThroughGateway(Messages):
    through_gateway = True


class Thinking(Served):
    flags = THINKING
    through_gateway = True

    def test_a_thought_is_a_block_that_can_be_sent_back(self):
        request = PROMPT | {"max_tokens": 5, "thinking": {"type": "enabled", "budget_tokens": 1024}}
        whole, streamed = whole_and_streamed(self.anthropic, **request)
        self.assertEqual([block.type for block in whole.content], ["thinking"])
        self.assertEqual(streamed.content[0].model_dump(), whole.content[0].model_dump())
        turns = [*PROMPT["messages"], {"role": "assistant", "content": whole.content}, *PROMPT["messages"]]
        self.assertEqual(self.anthropic.messages.create(**request | {"messages": turns}).content[0].type, "thinking")
