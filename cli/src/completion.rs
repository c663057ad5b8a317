//! Completions: a script for `kubectl-refit`, and answers for kubectl's own completion of `kubectl refit`.

use std::path::Path;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches};
use clap_complete::Shell;
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams};

use crate::{
    cluster::{Cluster, ConnectionOptions},
    options::Options,
    output,
};

/// To complete a command line, kubectl runs a program of this name. It can be a link to this one.
const COMPLETER: &str = "kubectl_complete-refit";
/// The last line of an answer: whether the shell should offer file names.
const WITH_FILES: &str = ":0\n";
const WITHOUT_FILES: &str = ":4\n";

pub(crate) fn script(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Options::command(), "kubectl-refit", &mut script);
    Ok(output::write(&String::from_utf8(script)?)?)
}

/// If kubectl has run this program for a completion: the words after `kubectl refit`, up to the one
/// being typed.
pub(crate) fn words_from_kubectl() -> Option<Vec<String>> {
    let mut words = std::env::args_os();
    (Path::new(&words.next()?).file_name()? == COMPLETER)
        .then(|| words.map(|word| word.to_string_lossy().into_owned()).collect())
}

pub(crate) async fn answer_kubectl(words: &[String]) -> Result<()> {
    let (typed, before) = words.split_last().map_or(("", words), |(last, rest)| (last, rest));
    let every = ListParams::default();
    let cluster = async || {
        let line = std::iter::once(COMPLETER).chain(before.iter().map(String::as_str));
        let flags = Options::command().ignore_errors(true).try_get_matches_from(line)?;
        Cluster::connect(&ConnectionOptions::from_arg_matches(&flags)?).await
    };
    let choices = match wanted(before, typed) {
        Wanted::File => return Ok(output::write(WITH_FILES)?),
        Wanted::OneOf(words) => words,
        Wanted::Release => names(cluster().await?.releases().list_metadata(&every).await?),
        Wanted::Node => names(cluster().await?.all::<Node>().list_metadata(&every).await?),
    };
    let lines = choices.into_iter().filter(|it| it.starts_with(typed)).map(|it| it + "\n");
    Ok(output::write(&(lines.collect::<String>() + WITHOUT_FILES))?)
}

fn names(objects: impl IntoIterator<Item: ResourceExt>) -> Vec<String> {
    objects.into_iter().map(|object| object.name_any()).collect()
}

#[derive(Debug, PartialEq)]
enum Wanted {
    OneOf(Vec<String>),
    File,
    Release,
    Node,
}

fn wanted(before: &[String], typed: &str) -> Wanted {
    let mut root = Options::command();
    root.build();
    let (mut command, mut positionals, mut open_flag) = (&root, 0, None);
    for word in before {
        if open_flag.take().is_some() {
            continue;
        }
        if word.starts_with('-') {
            open_flag = command.get_arguments().find(|flag| {
                let is_long = word.strip_prefix("--").is_some_and(|it| flag.get_long() == Some(it));
                let is_short = flag.get_short().is_some_and(|it| *word == format!("-{it}"));
                flag.get_action().takes_values() && (is_long || is_short)
            });
        } else if let Some(subcommand) = command.find_subcommand(word) {
            command = subcommand;
        } else {
            positionals += 1;
        }
    }
    if open_flag.is_none() && typed.starts_with('-') {
        let flags = command.get_arguments().filter_map(|flag| flag.get_long());
        return Wanted::OneOf(flags.map(|flag| format!("--{flag}")).collect());
    }
    let Some(argument) = open_flag.or(command.get_positionals().nth(positionals)) else {
        return Wanted::OneOf(command.get_subcommands().map(|it| it.get_name().into()).collect());
    };
    match argument.get_id().as_str() {
        "name" if argument.is_positional() => Wanted::Release,
        "node" => Wanted::Node,
        "filename" | "kubeconfig" => Wanted::File,
        _ => Wanted::OneOf(
            argument.get_possible_values().iter().map(|it| it.get_name().into()).collect(),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(line: &str, typed: &str) -> Wanted {
        wanted(&line.split_whitespace().map(String::from).collect::<Vec<_>>(), typed)
    }

    #[test]
    fn each_place_on_the_line_has_its_own_choices() {
        let offers =
            |wanted, word: &str| matches!(wanted, Wanted::OneOf(all) if all.contains(&word.into()));
        assert!(offers(after("", ""), "status"));
        assert!(offers(after("status motd", "--"), "--watch"));
        assert!(offers(after("nodes -o", ""), "yaml"));
        assert_eq!(after("why --context prod", ""), Wanted::Release);
        assert_eq!(after("why motd", ""), Wanted::Node);
        assert_eq!(after("plan -f", ""), Wanted::File);
    }
}
