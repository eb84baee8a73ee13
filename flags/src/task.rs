//! The flags that say what a model is served for. vLLM has had all three.

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};

use crate::wanted_task::WantedTask;

#[derive(Args)]
#[command(next_help_heading = "Task (by default, found from the checkpoint)")]
pub struct TaskArgs {
    /// Whether the model generates, or embeds and ranks
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    runner: Runner,
    /// What to serve a model for that was saved for something else
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    convert: Convert,
    /// The older flag for those two
    #[arg(long, value_enum, ignore_case = true, default_value = "auto")]
    task: Task,
}

#[derive(Clone, Copy, ValueEnum)]
enum Runner {
    Auto,
    Generate,
    Pooling,
}

#[derive(Clone, Copy, ValueEnum)]
enum Convert {
    Auto,
    None,
    Embed,
}

#[derive(Clone, Copy, ValueEnum)]
enum Task {
    Auto,
    Generate,
    #[value(alias = "embedding")]
    Embed,
    Score,
}

impl TaskArgs {
    pub fn wanted(&self) -> Result<WantedTask> {
        let task = match (self.task, self.convert) {
            (Task::Auto | Task::Embed, Convert::Embed) | (Task::Embed, _) => WantedTask::Embed,
            (_, Convert::Embed) => bail!("--convert embed contradicts --task"),
            (Task::Auto, _) => WantedTask::Auto,
            (Task::Generate, _) => WantedTask::Generate,
            (Task::Score, _) => WantedTask::Score,
        };
        match (self.runner, task) {
            (Runner::Auto, task) | (Runner::Pooling, task @ (WantedTask::Embed | WantedTask::Score)) => Ok(task),
            (Runner::Generate, WantedTask::Auto | WantedTask::Generate) => Ok(WantedTask::Generate),
            (Runner::Pooling, WantedTask::Auto) => Ok(WantedTask::Pool),
            _ => bail!("--runner contradicts --task or --convert"),
        }
    }
}
