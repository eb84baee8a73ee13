"""Calls that a real model chooses to make, in its own format, with no flag given."""

import json

from served import GRANITE, Served

CITY = {"type": "string", "description": "The name of the city"}
QUESTION = {"role": "user", "content": "What is the weather in Boston right now?"}


def weather_tool(strict=False, **more_properties):
    properties = {"city": CITY} | more_properties
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    function = {"name": "get_weather", "description": "Get the current weather in a city.", "strict": strict}
    return {"type": "function", "function": function | {"parameters": parameters | {"additionalProperties": False}}}


class Granite(Served):
    model = GRANITE

    def ask(self, messages, tool, **options):
        return self.client.chat.completions.create(
            model=self.model, messages=messages, tools=[tool], temperature=0, max_tokens=80, **options
        )

    def test_it_calls_under_auto_and_answers_from_the_result(self):
        choice = self.ask([QUESTION], weather_tool(), tool_choice="auto").choices[0]
        (call,) = choice.message.tool_calls
        self.assertEqual((choice.finish_reason, choice.message.content), ("tool_calls", None))
        self.assertEqual((call.function.name, json.loads(call.function.arguments)), ("get_weather", {"city": "Boston"}))

        result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "clear"}'}
        answer = self.ask([QUESTION, choice.message, result], weather_tool()).choices[0].message
        self.assertFalse(answer.tool_calls)
        self.assertIn("17", answer.content)

    def test_its_arguments_come_in_pieces(self):
        # Left to itself this model often writes the name last, and a call cannot be sent before its name.
        chunks = self.ask([QUESTION], weather_tool(strict=True), stream=True)
        deltas = [chunk.choices[0].delta for chunk in chunks]
        functions = [call.function for delta in deltas for call in delta.tool_calls or []]
        pieces = [function.arguments for function in functions if function.arguments]
        self.assertEqual(functions[0].name, "get_weather")
        self.assertEqual(json.loads("".join(pieces)), {"city": "Boston"})
        self.assertGreater(len(pieces), 3)

    def test_a_strict_tool_is_held_to_a_pattern_that_the_model_would_not_keep(self):
        def city(strict):
            tool = weather_tool(strict, city=CITY | {"pattern": "^[a-z]{6}$"})
            (call,) = self.ask([QUESTION], tool).choices[0].message.tool_calls
            return json.loads(call.function.arguments)["city"]

        self.assertEqual(city(strict=False), "Boston")
        self.assertRegex(city(strict=True), "^[a-z]{6}$")
