"""The first programs of the agent frameworks' tutorials, with their default settings, on a model that calls tools."""

import asyncio

import agents
import openai
import pydantic_ai
from served import GRANITE, GREEDY, Served
from test_granite import QUESTION, weather_tool
from test_responses import Capital

# The Agents SDK takes what comes before a slash for a provider.
NAME = "granite"


class Agents(Served):
    model = GRANITE
    flags = (*GREEDY, "--served-model-name", NAME)

    def setUp(self):
        self.cities = []

        def get_weather(city: str) -> str:
            """Get the current weather in a city."""
            self.cities.append(city)
            return '{"celsius": 17, "sky": "clear"}'

        self.get_weather = get_weather

    def assert_used_the_tool(self, answer):
        self.assertEqual(self.cities, ["Boston"])
        self.assertIn("17", answer)
        self.cities.clear()

    def test_the_agents_sdk(self):
        agent = agents.Agent(name="Forecaster", model=NAME, tools=[agents.function_tool(self.get_weather)])

        async def run():
            # Or it would keep the client of an earlier test, with that test's server and event loop.
            agents.set_default_openai_client(openai.AsyncOpenAI(), use_for_tracing=False)
            self.assert_used_the_tool((await agents.Runner.run(agent, QUESTION["content"])).final_output)
            result = agents.Runner.run_streamed(agent, QUESTION["content"])
            events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
            self.assert_used_the_tool("".join(e.delta for e in events if e.type == "response.output_text.delta"))
            typed = agents.Agent(name="Geographer", model=NAME, output_type=Capital)
            self.assertEqual((await agents.Runner.run(typed, "The capital of France?")).final_output.city, "Paris")

        asyncio.run(run())

    def test_pydantic_ai(self):
        async def run(model):
            agent = pydantic_ai.Agent(model, tools=[self.get_weather])
            self.assert_used_the_tool((await agent.run(QUESTION["content"])).output)
            async with agent.run_stream(QUESTION["content"]) as stream:
                self.assert_used_the_tool(await stream.get_output())
            typed = pydantic_ai.Agent(model, output_type=Capital)
            self.assertEqual((await typed.run("The capital of France?")).output.city, "Paris")

        for provider in ["openai", "anthropic"]:
            with self.subTest(provider):
                asyncio.run(run(f"{provider}:{NAME}"))

    def test_a_conversation_gives_the_same_tokens_in_each_api(self):
        system, arguments, result = "Be brief.", '{"city": "Boston"}', '{"celsius": 17}'
        function = {key: weather_tool()["function"][key] for key in ["name", "description", "parameters"]}
        call = {"name": "get_weather", "arguments": arguments}
        chat = self.client.chat.completions.create(
            model=NAME,
            tools=[{"type": "function", "function": function}],
            messages=[
                {"role": "system", "content": system},
                QUESTION,
                {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": call}]},
                {"role": "tool", "tool_call_id": "c", "content": result},
            ],
        )
        response = self.client.responses.create(
            model=NAME,
            tools=[{"type": "function"} | function],
            instructions=system,
            input=[
                QUESTION,
                {"type": "function_call", "call_id": "c"} | call,
                {"type": "function_call_output", "call_id": "c", "output": result},
            ],
        )
        use = {"type": "tool_use", "id": "c", "name": "get_weather", "input": {"city": "Boston"}}
        message = self.anthropic.messages.create(
            model=NAME,
            max_tokens=100,
            tools=[{"input_schema": function.pop("parameters")} | function],
            system=system,
            messages=[
                QUESTION,
                {"role": "assistant", "content": [use]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": result}]},
            ],
        )
        expected = (chat.usage.prompt_tokens, chat.usage.completion_tokens, chat.choices[0].message.content)
        self.assertEqual((response.usage.input_tokens, response.usage.output_tokens, response.output_text), expected)
        self.assertEqual((message.usage.input_tokens, message.usage.output_tokens, message.content[0].text), expected)


class AgentsThroughGateway(Agents):
    through_gateway = True
