//! A program's page, from the definitions that also give its `--help`.

use clap::{Arg, ArgAction, Command, builder::PossibleValue};

use crate::page::{Page, code_list};

pub fn check_flags(program: &str, introduction: &str, mut command: Command) {
    // Fills in what clap infers, such as which flags take a value.
    command.build();
    let name = command.get_bin_name().unwrap_or(command.get_name());
    let mut page = Page::new(&format!("Flags of `{name}`"), introduction);

    let global = Vec::from_iter(shown_arguments(&command));
    if !global.is_empty() {
        page.heading(2, "Of every command");
        add_tables(&mut page, &global);
    }
    for subcommand in command.get_subcommands() {
        if subcommand.is_hide_set() || subcommand.get_name() == "help" {
            continue;
        }
        page.heading(2, &format!("`{}`", subcommand.get_name()));
        page.paragraph(&format!("{}.", subcommand.get_about().expect("each command has a doc comment")));
        add_tables(&mut page, &Vec::from_iter(shown_arguments(subcommand).filter(|arg| !arg.is_global_set())));
    }
    page.check(&format!("{program}-flags"));
}

fn shown_arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command
        .get_arguments()
        .filter(|arg| !arg.is_hide_set() && !matches!(arg.get_action(), ArgAction::Help | ArgAction::Version))
}

/// A table for each heading of the help.
fn add_tables(page: &mut Page, arguments: &[&Arg]) {
    for group in arguments.chunk_by(|a, b| a.get_help_heading() == b.get_help_heading()) {
        if let Some(heading) = group[0].get_help_heading() {
            page.heading(3, heading);
        }
        page.table(["Flag", "Default", "Meaning"], &Vec::from_iter(group.iter().map(|arg| row(arg))));
    }
}

fn row(arg: &Arg) -> [String; 3] {
    let help = arg.get_help().unwrap_or_else(|| panic!("{arg} needs a doc comment")).to_string();
    // A default that clap does not know ends the help.
    let (mut meaning, mut default) = match help.split_once(" [default: ") {
        Some((meaning, default)) => (meaning.to_owned(), default.trim_end_matches(']').to_owned()),
        None if arg.is_required_set() => (help, "required".to_owned()),
        None => (help, String::new()),
    };
    if arg.get_action().takes_values() {
        default += &code_list(arg.get_default_values().iter().map(|value| value.to_string_lossy()));
        let choices = Vec::from_iter(arg.get_possible_values().into_iter().filter(|value| !value.is_hide_set()));
        if !choices.is_empty() {
            meaning += &format!(". One of {}", Vec::from_iter(choices.iter().map(choice)).join(", "));
        }
    }
    if let Some(variable) = arg.get_env() {
        meaning += &format!(". Also from `{}`", variable.display());
    }
    let spelling = match arg.get_short() {
        Some(short) => format!("`-{short}`, `{arg}`"),
        None => format!("`{arg}`"),
    };
    [spelling, default, meaning]
}

fn choice(value: &PossibleValue) -> String {
    let names = Vec::from_iter(value.get_name_and_aliases().map(|name| format!("`{name}`"))).join(" or ");
    match value.get_help() {
        Some(help) => format!("{names} ({help})"),
        None => names,
    }
}
