//! Tests of the whole command tree: its help, its snapshot, and its part of `docs/reference.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};
use clotho_fixtures::promised::{ACCEPT, Names, is_accepting};

use crate::args::{Cli, FREE_TEXT, normalise};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each command that the help shows, by its words after `clotho`.
fn commands() -> Vec<(String, Command)> {
    fn walk(path: String, command: &Command, all: &mut Vec<(String, Command)>) {
        all.push((path.clone(), command.clone()));
        for child in command.get_subcommands().filter(|it| !it.is_hide_set() && it.get_name() != "help") {
            walk(format!("{path} {}", child.get_name()).trim().into(), child, all);
        }
    }
    let (mut root, mut all) = (Cli::command(), Vec::new());
    root.build();
    walk(String::new(), &root, &mut all);
    all
}

/// Those that are the command's own, and shown.
fn flags(command: &Command) -> impl Iterator<Item = (&str, &Arg)> {
    let named = command.get_arguments().filter_map(|arg| Some((arg.get_long()?, arg)));
    named.filter(|(name, arg)| !arg.is_hide_set() && !["help", "version", "json"].contains(name))
}

fn needs_value(arg: &Arg) -> bool {
    arg.get_num_args().is_some_and(|range| range.min_values() > 0)
}

fn help(arg: &Arg) -> String {
    arg.get_help().map(ToString::to_string).unwrap_or_default()
}

#[test]
fn every_command_has_examples_that_parse_as_that_command() {
    for (path, command) in commands() {
        assert!(command.get_about().is_some(), "`clotho {path}` does not say what it does");
        let text = command.get_after_help().map(|text| text.to_string().replace("\\\n", " "));
        let lines = text.iter().flat_map(|text| text.lines()).map(str::trim);
        let examples = Vec::from_iter(lines.filter(|line| line.starts_with("clotho ")));
        assert!(!examples.is_empty(), "`clotho {path}` has no example");
        for example in examples {
            assert!(example.starts_with(&format!("clotho {path}")), "{example} is no example of `{path}`");
            let words = shlex::split(example).unwrap().into_iter().map(Into::into);
            if let Err(error) = Cli::command().try_get_matches_from(normalise(words)) {
                panic!("{example}\n{error}");
            }
        }
    }
}

#[test]
fn every_flag_and_argument_is_described_by_more_than_its_default() {
    for (path, command) in commands() {
        for arg in command.get_arguments().filter(|arg| !arg.is_hide_set()) {
            let help = help(arg);
            assert!(!help.is_empty() && !help.starts_with('['), "`clotho {path}` does not describe {arg}");
        }
    }
}

#[test]
fn text_that_looks_like_a_flag_stays_as_it_was_typed() {
    for (_, command) in commands() {
        for (name, arg) in flags(&command) {
            assert_eq!(
                arg.is_allow_hyphen_values_set(),
                FREE_TEXT.contains(&&*format!("--{name}")),
                "{name}"
            );
        }
    }
    let normal = |line: &str| normalise(line.split(' ').map(Into::into)).join(" ".as_ref());
    assert_eq!(
        normal("rate --note --a_b --correction --json --c_d"),
        "rate --note=--a_b --correction=--json --c-d"
    );
    assert_eq!(normal("config set KEY --a_b"), "config set KEY --a_b");
}

#[test]
fn one_idea_has_one_name() {
    /// Where a spelling that stands for another flag elsewhere is a flag of its own.
    const HOMONYMS: [&str; 3] = [
        // `--model` filters in `list` and `export`, so the latter's model to train needs another name.
        "model",
        "base-model",
        // The gate's scorer, and short for the filter `--judge-rating`.
        "judge",
    ];
    let (all, mut kinds) = (commands(), BTreeMap::new());
    let everywhere = || all.iter().flat_map(|(path, it)| flags(it).map(move |(name, arg)| (path, name, arg)));
    for (path, name, arg) in everywhere() {
        for alias in arg.get_all_aliases().unwrap_or_default().into_iter().filter(|it| !HOMONYMS.contains(it))
        {
            let rival = everywhere().find(|(_, name, _)| *name == alias).map(|(path, ..)| path);
            assert_eq!(rival, None, "--{alias} is --{name} in `{path}`, and must be so everywhere");
        }
        // `env new --python` chooses the language, and needs no interpreter.
        if path != "env new" {
            let (first, kind) = *kinds.entry(name).or_insert((path, needs_value(arg)));
            assert_eq!(kind, needs_value(arg), "--{name} is a switch in only one of `{first}` and `{path}`");
        }
    }
}

/// `--x` is a switch, `--x=` takes a value, `--x=v` takes that one, and `#1` is the first argument.
#[test]
fn no_command_or_flag_has_gone() {
    let mut names = Names::default();
    for (path, command) in commands() {
        for arg in command.get_arguments() {
            let longs = arg.get_long().into_iter().chain(arg.get_all_aliases().unwrap_or_default());
            let spellings = longs.map(|long| format!("--{long}"));
            let spellings = spellings.chain(arg.get_short().map(|short| format!("-{short}")));
            for spelling in spellings.chain(arg.get_index().map(|nth| format!("#{nth}"))) {
                let mut add =
                    |ending: &str| names.add(format!("clotho {path}").trim(), &format!("{spelling}{ending}"));
                if !needs_value(arg) {
                    add("");
                }
                if arg.get_action().takes_values() {
                    add("=");
                }
                let values = arg.get_possible_values().into_iter().filter(|_| needs_value(arg));
                values.for_each(|value| add(&format!("={}", value.get_name())));
            }
        }
    }
    names.assert_kept(&Path::new(ROOT).join("tests/data/promised/flags.txt"));
}

#[test]
fn the_reference_has_every_command_and_flag_as_the_help_does() {
    const MARK: &str = "<!-- Generated from the command line: see compatibility.md. -->\n";
    let file = Path::new(ROOT).join("../../docs/reference.md");
    let page = fs::read_to_string(&file).unwrap();
    let (by_hand, _) = page.split_once(MARK).unwrap();
    let leaves = Vec::from_iter(commands().into_iter().filter(|(_, it)| !it.has_subcommands()));
    let whole = format!("{by_hand}{MARK}\n{}\n{}", command_table(&leaves), flag_table(&leaves));
    if is_accepting() {
        fs::write(file, whole).unwrap();
    } else {
        assert!(page == whole, "docs/reference.md is out of date; run: {ACCEPT}");
    }
}

fn command_table(leaves: &[(String, Command)]) -> String {
    let row = |(path, command): &(String, Command)| {
        let arguments = command.get_positionals().map(|arg| format!(" {arg}").replace(['<', '>'], ""));
        format!("| `{path}{}` | {} |\n", String::from_iter(arguments), command.get_about().unwrap())
    };
    format!("## Commands\n\n| Command | Job |\n|---|---|\n{}", String::from_iter(leaves.iter().map(row)))
}

/// A row for each flag and meaning. `train` alone stands for all of its subcommands.
fn flag_table(leaves: &[(String, Command)]) -> String {
    let mut rows = BTreeMap::<_, Vec<&str>>::new();
    for (path, command) in leaves {
        flags(command)
            .for_each(|(name, arg)| rows.entry((name, spelt(arg), meaning(arg))).or_default().push(path));
    }
    let row = |((_, flag, meaning), paths): ((&str, String, String), Vec<&str>)| {
        let group = |path: &str| path.split(' ').next().unwrap().to_owned();
        let is_for_all = |path: &str| {
            leaves.iter().all(|(other, _)| group(other) != group(path) || paths.contains(&other.as_str()))
        };
        let mut names =
            Vec::from_iter(paths.iter().map(|&it| if is_for_all(it) { group(it) } else { it.into() }));
        names.dedup();
        format!("| {flag} | {} | {meaning} |\n", names.join(", "))
    };
    format!(
        "## Flags\n\n| Flag | Commands | Meaning |\n|---|---|---|\n{}",
        String::from_iter(rows.into_iter().map(row))
    )
}

fn spelt(arg: &Arg) -> String {
    let value = arg.get_value_names().filter(|_| needs_value(arg)).map(|names| format!(" {}", names[0]));
    let own = format!("`--{}{}`", arg.get_long().unwrap(), value.unwrap_or_default());
    let aliases = arg.get_visible_aliases().into_iter().flatten().map(|alias| format!(", `--{alias}`"));
    let short = arg.get_short().map(|short| format!(", `-{short}`"));
    own.replace(". KEY=VALUE", ".KEY VALUE") + &String::from_iter(aliases.chain(short))
}

fn meaning(arg: &Arg) -> String {
    let values = Vec::from_iter(arg.get_possible_values().iter().map(|it| it.get_name().to_owned()));
    let values = (needs_value(arg) && !values.is_empty()).then(|| format!(" ({})", values.join(", ")));
    let default = arg.get_default_values().first().filter(|_| needs_value(arg));
    let default = default.map(|value| format!(" [default: {}]", value.display()));
    help(arg) + &String::from_iter(values.into_iter().chain(default))
}
