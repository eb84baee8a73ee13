//! `inflight-engine check`: what a start would say of a command line.

use anyhow::{Result, ensure};
use clap::Parser;
use clap::error::ErrorKind;

use super::{Cli, Command, Translation, python, translate_serve};

/// `words` are the arguments of `serve`, or a whole command as it stands in a manifest.
pub fn check(mut words: Vec<String>) -> Result<()> {
    if words.first().is_some_and(|program| python::is_python(program)) {
        words = python::to_our_arguments(&words[1..])?;
    }
    let num_leading = words.iter().take(2).position(|word| word == "serve").map_or(0, |index| index + 1);
    let Translation { arguments, ignored, mut refused } = translate_serve(words.split_off(num_leading));
    refused.extend(problem_with_model(arguments).map(str::to_owned));
    for sentence in &ignored {
        println!("ignored: {sentence}");
    }
    for sentence in &refused {
        println!("refused: {sentence}");
    }
    ensure!(refused.is_empty(), "the engine would not start");
    println!("these flags are accepted");
    Ok(())
}

/// Translating looks at each flag alone, and not at the model.
fn problem_with_model(arguments: Vec<String>) -> Option<&'static str> {
    match Cli::try_parse_from(["inflight-engine", "serve"].map(str::to_owned).into_iter().chain(arguments)) {
        Ok(Cli { command: Command::Serve(args) }) if args.model.name().contains(" -") => {
            Some("the model's name has flags in it; give each word as an argument of its own")
        }
        Err(error) if error.kind() == ErrorKind::MissingRequiredArgument => {
            Some("there is no model; name it first, since --api-key and --served-model-name take every word after them")
        }
        Err(error) if error.kind() == ErrorKind::ArgumentConflict => Some("the model is named twice"),
        _ => None,
    }
}
