//! The flags of an assigned model: its resource's, above the pool's.

use anyhow::{Result, anyhow, bail, ensure};
use clap::Parser;
use inflight_flags::{Cli, Command, ServeArgs, translate_serve};

/// These shape the process, and not one model.
const OF_THE_POOL: [&str; 9] = [
    "--host",
    "--port",
    "--device",
    "--download-dir",
    "--client-timeout",
    "--shutdown-timeout",
    "--hand-over-key",
    "--adapters-file",
    "--pool-file",
];

pub fn read(of_pool: &[String], of_resource: &[String]) -> Result<ServeArgs> {
    // Translated, so that each flag has one spelling.
    for argument in translate_serve(of_resource.to_vec()).arguments {
        let flag = argument.split_once('=').map_or(&*argument, |(flag, _)| flag);
        ensure!(!OF_THE_POOL.contains(&flag), "a pooled engine cannot take {flag}: only the EnginePool can set it");
    }
    let translation = translate_serve([of_pool, of_resource].concat());
    ensure!(translation.refused.is_empty(), "{}", translation.refused.join(". "));

    let words = ["inflight-engine", "serve"].map(str::to_owned).into_iter().chain(translation.arguments);
    let cli = Cli::try_parse_from(words).map_err(|error| anyhow!("{}", first_line(&error.to_string())))?;
    let Command::Serve(args) = cli.command else { bail!("the flags are not those of serve") };
    args.api.ensure_keys_are_usable()?;
    Ok(*args)
}

fn first_line(message: &str) -> &str {
    message.lines().next().unwrap_or_default().trim_start_matches("error: ")
}
