//! The image has `python3` and `python` as links to this program, for manifests that start vLLM as a module.

use std::path::Path;

use anyhow::{Result, bail};

const SERVER_MODULE: &str = "vllm.entrypoints.openai.api_server";
/// The `vllm` command itself.
const COMMAND_MODULE: &str = "vllm.entrypoints.cli.main";

pub fn is_python(program: &str) -> bool {
    Path::new(program).file_name().is_some_and(|name| name.to_string_lossy().starts_with("python"))
}

/// `None` unless `command` starts vLLM's server, as `vllm serve` or as a module.
pub fn words_after_serve(command: &[String]) -> Option<Vec<String>> {
    let (program, arguments) = command.split_first()?;
    let arguments = if is_python(program) {
        to_our_arguments(arguments).ok()?
    } else if Path::new(program).ends_with("vllm") {
        arguments.to_vec()
    } else {
        return None;
    };
    let (subcommand, words) = arguments.split_first()?;
    (subcommand == "serve").then(|| words.to_vec())
}

/// From the interpreter's arguments to ours, which begin with the subcommand.
pub fn to_our_arguments(arguments: &[String]) -> Result<Vec<String>> {
    // Before -m come the interpreter's own options, such as -u.
    let start = arguments.iter().position(|word| word == "-m").unwrap_or(arguments.len());
    match &arguments[start..] {
        [_, module, rest @ ..] if module == SERVER_MODULE => Ok([&["serve".to_owned()], rest].concat()),
        [_, module, rest @ ..] if module == COMMAND_MODULE => Ok(rest.to_vec()),
        _ => bail!("this is inflight-engine, not Python: it answers only to python3 -m {SERVER_MODULE}"),
    }
}
