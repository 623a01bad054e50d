//! Commands, flags and the JSON of the commands that need no cluster.

use super::*;

fn help(command: &str) -> String {
    String::from_utf8(gpuscale(&format!("{command} -h")).stdout).unwrap()
}

/// The entries under a heading of a help text, each with its lines joined.
fn entries(help: &str, heading: &str) -> Vec<String> {
    let section = help.lines().skip_while(|line| *line != heading).skip(1);
    let mut entries: Vec<String> = Vec::new();
    for line in section.take_while(|line| !line.is_empty()) {
        match entries.last_mut() {
            Some(entry) if line.starts_with(&" ".repeat(8)) => {
                *entry += &format!(" {}", line.trim())
            }
            _ => entries.push(line.trim().to_owned()),
        }
    }
    entries
}

/// What follows `[default: ` or the like in an entry.
fn bracket<'a>(entry: &'a str, opening: &str) -> Option<&'a str> {
    Some(entry.split_once(opening)?.1.split_once(']')?.0)
}

fn lines_of(command: &str, entry: &str) -> Lines {
    let words = entry.split_whitespace().map(|word| word.trim_end_matches(','));
    let flags = Vec::from_iter(words.take_while(|word| word.starts_with('-')));
    let name = format!("{command} {}", flags.last().unwrap_or(&"ARGUMENT"));
    let mut lines = Lines::from([name.clone()]);
    lines.extend(flags.iter().rev().skip(1).map(|short| format!("{name} or {short}")));
    // A default of several words is an explanation, which may be reworded.
    let default = bracket(entry, "[default: ").filter(|default| !default.contains(' '));
    lines.extend(default.map(|default| format!("{name} defaults to {default}")));
    let values = bracket(entry, "[possible values: ").into_iter().flat_map(|all| all.split(", "));
    lines.extend(values.map(|value| format!("{name} takes {value}")));
    lines
}

#[test]
fn every_command_and_flag_is_there_with_its_default() -> Result<()> {
    let mut today = Lines::new();
    for entry in entries(&help(""), "Commands:") {
        let command = entry.split_whitespace().next().unwrap();
        let help = help(command);
        today.insert(command.to_owned());
        for entry in [entries(&help, "Arguments:"), entries(&help, "Options:")].concat() {
            today.extend(lines_of(command, &entry));
        }
    }
    still_offers("commands", &today)
}

#[test]
fn the_spellings_that_help_does_not_show_are_no_wrong_usage() {
    let subjects = ["pod", "po", "workload", "node", "no", "--sort-by util", "--sort-by gpu"];
    let tops = subjects.map(|subject| format!("top {subject} --kubeconfig missing"));
    for line in tops.iter().map(String::as_str).chain(["helm-test default/gpuscale"]) {
        // With no cluster they fail, but not with the 2 of wrong usage.
        assert_eq!(gpuscale(line).status.code(), Some(1), "{line}");
    }
}

#[test]
fn inspect_and_replay_print_every_key() -> Result<()> {
    let mut today = Lines::new();
    for (command, input) in [
        ("inspect", "examples/dcgm-exporter.prom"),
        ("inspect", "crates/core/tests/engines/vllm-v1.prom"),
        ("replay", "examples/trace.csv.gz --policy static"),
    ] {
        let output = gpuscale(&format!("{command} {input} -o json"));
        today.extend(json_keys(command, &serde_json::from_slice(&output.stdout)?));
    }
    still_offers("offline-json", &today)
}
