//! The formats of tool calls and of reasoning, under the names that vLLM gives their parsers.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum ToolCallParser {
    /// <tool_call>{"name": ..., "arguments": ...}</tool_call>, as in Qwen2.5 and Qwen3
    Hermes,
    /// A reply that is {"name": ..., "parameters": ...}
    #[value(name = "llama3_json", alias = "llama4_json")]
    Llama3,
    /// [TOOL_CALLS], and then a list of calls, or a name and its arguments
    Mistral,
    /// <|tool_call|>, and then a list of calls
    Granite,
    /// functools, and then a list of calls
    #[value(name = "phi4_mini_json")]
    Phi4,
    /// <tool_call><function=f><parameter=k>v</parameter></function></tool_call>; qwen3_xml is the same
    #[value(name = "qwen3_coder", alias = "qwen3_xml")]
    QwenXml,
    /// <|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>
    Gemma4,
    /// A reply that is [f(k="v")]
    #[value(alias = "llama4_pythonic")]
    Pythonic,
    /// gpt-oss's harmony format, in which a call is a message to its function
    #[value(name = "openai")]
    Harmony,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReasoningParser {
    /// Text between <think> and </think>
    #[value(alias = "deepseek_r1")]
    Qwen3,
    /// gpt-oss's channel `analysis`
    #[value(name = "openai_gptoss")]
    OpenaiGptoss,
    /// Text between <|channel>thought and <channel|>
    Gemma4,
    /// Text between "Here is my thought process:" and "Here is my response:"
    Granite,
    /// Text between [THINK] and [/THINK]
    Mistral,
    /// Leave such text in the content
    None,
}
