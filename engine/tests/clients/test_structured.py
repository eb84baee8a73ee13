"""Structured output and tool calls from the real model, judged by Pydantic and by the jsonschema package."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import openai
from pydantic import BaseModel, Field
from served import MODEL, Served


class Capital(BaseModel):
    country: str
    city: str
    continent: Literal["Africa", "America", "Asia", "Europe", "Oceania"]


class Weather(BaseModel):
    """Get the weather in a city."""

    city: str = Field(max_length=30)
    unit: Literal["celsius", "fahrenheit"]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    barks: bool


class Owner(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    age: int | None = Field(default=None, ge=0, le=120)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


WORD = {"type": "string", "maxLength": 12}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}
NODE = record(value=DIGIT, next={"anyOf": [{"type": "null"}, {"$ref": "#/$defs/leaf"}]})
SCHEMAS = [
    record(name=WORD, age={"type": "integer", "minimum": 18, "maximum": 99}),
    record(tags={"type": "array", "items": WORD, "minItems": 2, "maxItems": 3}),
    record(mood={"enum": ["glad", "sad", 3, None]}, sure={"type": "boolean"}),
    record(code={"type": "string", "pattern": r"^[A-Z]{2}-\d{3}$"}, day={"type": "string", "format": "date"}),
    record(price={"type": "number", "exclusiveMinimum": 0, "maximum": 50, "multipleOf": 0.25}),
    record(inner=record(deeper=record(word={"type": ["string", "null"], "minLength": 3, "maxLength": 5}))),
    {"type": "array", "prefixItems": [DIGIT, WORD, {"const": "end"}], "items": False, "minItems": 3},
    {"$defs": {"node": NODE, "leaf": record(word=WORD)}, "$ref": "#/$defs/node"},
    {"allOf": [record(low=DIGIT), record(high={"const": 10})], "maxProperties": 2},
    Owner.model_json_schema(),
]


def asking(question, **options):
    return {"model": MODEL, "messages": [{"role": "user", "content": question}], "temperature": 0} | options


class Structured(Served):
    def test_parse_gives_the_pydantic_model(self):
        question = asking("What is the capital of France? Answer in JSON.", max_tokens=100)
        parsed = self.client.chat.completions.parse(**question, response_format=Capital).choices[0].message.parsed
        self.assertEqual((parsed.country.lower(), parsed.city), ("france", "Paris"))

    def test_the_stream_helper_puts_a_call_together_and_its_result_goes_back(self):
        tools = [openai.pydantic_function_tool(Weather)]
        for choice in ("required", {"type": "function", "function": {"name": "Weather"}}):
            question = asking("How warm is it in Paris?", tools=tools, parallel_tool_calls=False, max_tokens=100)
            with self.client.chat.completions.stream(**question, tool_choice=choice) as stream:
                events = [event.type for event in stream]
                message = stream.get_final_completion().choices[0].message
            self.assertGreater(events.count("tool_calls.function.arguments.delta"), 3)
            self.assertEqual(events.count("tool_calls.function.arguments.done"), 1)
            (call,) = message.tool_calls
            self.assertEqual((call.function.name, call.function.parsed_arguments.city), ("Weather", "Paris"))

        question["messages"] += [message, {"role": "tool", "tool_call_id": call.id, "content": "It is 23 degrees."}]
        self.assertIn(
            "23", self.client.chat.completions.create(**question, tool_choice="none").choices[0].message.content
        )

    def test_two_hundred_sampled_replies_all_validate(self):
        def sample(index):
            shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMAS[index]}}
            question = asking("Make up an example, in JSON.", temperature=1, seed=100 * index, n=20, max_tokens=400)
            return self.client.chat.completions.create(**question, response_format=shape).choices

        with ThreadPoolExecutor(2) as pool:
            replies = list(pool.map(sample, range(len(SCHEMAS))))
        self.assertEqual(sum(map(len, replies)), 200)
        for schema, choices in zip(SCHEMAS, replies, strict=True):
            self.assertGreater(len({choice.message.content for choice in choices}), 2)
            for choice in choices:
                self.assertEqual(choice.finish_reason, "stop", choice.message.content)
                jsonschema.validate(
                    json.loads(choice.message.content), schema, format_checker=jsonschema.FormatChecker()
                )

    def test_vllms_other_constraints_hold(self):
        cases = [
            ({"choice": ["positive", "negative"]}, "positive|negative"),
            ({"regex": r"\d{3}-[a-z]{2}"}, "[0-9]{3}-[a-z]{2}"),
            ({"grammar": 'root ::= "(" (root | [0-9]) ")"'}, r"\(+[0-9]\)+"),
        ]
        for constraint, expected in cases:
            question = asking("I love it!", extra_body={"structured_outputs": constraint}, max_tokens=50)
            content = self.client.chat.completions.create(**question).choices[0].message.content
            self.assertTrue(re.fullmatch(expected, content), content)
