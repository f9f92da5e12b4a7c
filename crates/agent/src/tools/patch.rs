//! `patch`: one replacement, or a patch of several files in the V4A format.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::files::{load, save};
use super::{CallError, Tool};
use crate::Workspace;
use crate::sandbox::{Command, quote_path};

/// A path with its new text, or none if it is to go.
type Change = (String, Option<String>);

#[derive(Deserialize)]
struct Edit {
    mode: Option<String>,
    path: Option<String>,
    old_string: Option<String>,
    new_string: Option<String>,
    #[serde(default)]
    replace_all: bool,
    patch: Option<String>,
}

pub(super) fn tool() -> Tool {
    let parameters = [
        ("mode*", "replace|patch"),
        ("path", "string"),
        ("old_string", "string"),
        ("new_string", "string"),
        ("replace_all", "boolean"),
        ("patch", "string"),
    ];
    let description =
        "Replace old_string with new_string in a file, or apply a V4A patch (*** Update File: ...).";
    Tool::new(["file", "patch", description], &parameters, edit)
}

fn edit(workspace: &Workspace<'_>, edit: Edit) -> Result<Value, CallError> {
    let read = |path: &str| {
        String::from_utf8(load(workspace, path)?)
            .map_err(|_| CallError::Told(format!("{path} is not UTF-8 text")))
    };
    // Nothing is written until all of it is known to apply.
    let changes = match edit {
        Edit { mode, patch: Some(patch), .. } if mode.as_deref() != Some("replace") => {
            changes(&patch, &read)?
        }
        Edit { path: Some(path), old_string: Some(old), new_string: Some(new), replace_all, .. } => {
            let text = replace(&read(&path)?, &old, &new, replace_all).map_err(CallError::Told)?;
            vec![(path, Some(text))]
        }
        _ => {
            return Err(CallError::Told(
                "give path, old_string and new_string, or mode `patch` and a patch".into(),
            ));
        }
    };
    for (path, text) in &changes {
        if let Some(text) = text {
            save(workspace, path, text)?;
            continue;
        }
        let script = format!("rm -- {}", quote_path(path));
        let removed = workspace.sandbox()?.run(Command { script: &script, ..Command::default() })?;
        if removed.exit_code != 0 {
            return Err(CallError::Told(removed.output));
        }
    }
    Ok(json!({ "success": true, "files_modified": Vec::from_iter(changes.iter().map(|(path, _)| path)) }))
}

fn replace(text: &str, old: &str, new: &str, all: bool) -> Result<String, String> {
    let [old, new] = [old, new].map(|part| with_endings_of(text, part));
    match text.matches(&old).count() {
        _ if old.is_empty() => Err("old_string is empty".into()),
        0 => Err("old_string is not in the file; read it again".into()),
        count @ 2.. if !all => {
            Err(format!("old_string is there {count} times; give more of it, or replace_all"))
        }
        _ => Ok(text.replace(&old, &new)),
    }
}

fn with_endings_of(text: &str, part: &str) -> String {
    if text.contains("\r\n") && !part.contains('\r') { part.replace('\n', "\r\n") } else { part.into() }
}

fn changes(patch: &str, read: &dyn Fn(&str) -> Result<String, CallError>) -> Result<Vec<Change>, CallError> {
    let (lines, mut changes) = (Vec::from_iter(patch.lines()), Vec::<Change>::new());
    let is_body = |line: &&str| {
        !line.starts_with("*** ") || line.starts_with("*** Move to") || *line == "*** End of File"
    };
    for section in lines.chunk_by(|_, next| is_body(next)) {
        let Some((verb, path)) = section[0].strip_prefix("*** ").and_then(|it| it.split_once(':')) else {
            continue;
        };
        let (path, body) = (path.trim(), &section[1..]);
        match (verb, path.split_once(" -> ")) {
            ("Add File", _) => {
                let added = body.iter().map(|line| format!("{}\n", line.strip_prefix('+').unwrap_or(line)));
                changes.push((path.into(), Some(added.collect())));
            }
            ("Delete File", _) => {
                current(&changes, path, read)?;
                changes.push((path.into(), None));
            }
            ("Move File", Some((from, to))) => {
                let text = current(&changes, from, read)?;
                changes.extend(moved(from, to, text));
            }
            ("Update File", _) => {
                let text = update(&current(&changes, path, read)?, body)
                    .map_err(|why| CallError::Told(format!("{path}: {why}")))?;
                let to =
                    body.iter().find_map(|line| line.strip_prefix("*** Move to:")).map_or(path, str::trim);
                changes.extend(moved(path, to, text));
            }
            _ => return Err(CallError::Told(format!("a patch cannot `{}`", section[0]))),
        }
    }
    match changes.is_empty() {
        true => Err(CallError::Told(
            "the patch has no `*** Update File:`, `*** Add File:` or `*** Delete File:`".into(),
        )),
        false => Ok(changes),
    }
}

/// A file's text, as the patch has left it so far.
fn current(
    changes: &[Change],
    path: &str,
    read: &dyn Fn(&str) -> Result<String, CallError>,
) -> Result<String, CallError> {
    match changes.iter().rfind(|(changed, _)| is_same(changed, path)) {
        Some((_, Some(text))) => Ok(text.clone()),
        Some((_, None)) => Err(CallError::Told(format!("the patch has already removed {path}"))),
        None => read(path),
    }
}

/// A file that is moved onto itself must not then be removed.
fn moved(from: &str, to: &str, text: String) -> Vec<Change> {
    let mut changes = vec![(to.to_owned(), Some(text))];
    changes.extend((!is_same(from, to)).then(|| (from.to_owned(), None)));
    changes
}

fn is_same(a: &str, b: &str) -> bool {
    Path::new(".").join(a) == Path::new(".").join(b)
}

/// Hunks apply in order, each after the line that its `@@` names, if that is found.
fn update(text: &str, body: &[&str]) -> Result<String, String> {
    let (mut lines, mut from) = (Vec::from_iter(text.lines()), 0);
    let body = Vec::from_iter(body.iter().copied().filter(|line| !line.starts_with("*** ")));
    for hunk in body.chunk_by(|_, next| !next.starts_with("@@")) {
        let hint = hunk[0].strip_prefix("@@").map(|hint| hint.trim_matches(['@', ' ']));
        let side = |other: char| {
            let kept = hunk[usize::from(hint.is_some())..].iter().filter(|line| !line.starts_with(other));
            Vec::from_iter(kept.map(|line| line.strip_prefix([' ', '+', '-']).unwrap_or(line)))
        };
        let (old, new) = (side('+'), side('-'));
        let hinted = hint
            .filter(|it| !it.is_empty())
            .and_then(|it| (from..lines.len()).find(|&at| lines[at].contains(it)));
        let fits = |&at: &usize| {
            let there = lines.get(at..at + old.len());
            there.is_some_and(|there| there.iter().zip(&old).all(|(a, b)| a.trim_end() == b.trim_end()))
        };
        let at = match old.first() {
            None => hinted.map_or(lines.len(), |at| at + 1),
            Some(first) => (hinted.unwrap_or(from)..lines.len())
                .find(fits)
                .ok_or(format!("the lines from `{first}` are not there"))?,
        };
        from = at + new.len();
        lines.splice(at..at + old.len(), new);
    }
    let end = if text.ends_with('\n') || text.is_empty() { "\n" } else { "" };
    Ok(with_endings_of(text, &(lines.join("\n") + end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_must_be_unambiguous_and_keeps_line_endings() {
        assert_eq!(replace("a\r\nb\r\n", "a\nb", "c\nd", false).unwrap(), "c\r\nd\r\n");
        assert!(replace("a a", "a", "b", false).unwrap_err().contains("2 times"));
        assert_eq!(replace("a a", "a", "b", true).unwrap(), "b b");
        assert!(replace("a", "", "b", true).is_err() && replace("a", "c", "b", true).is_err());
    }

    #[test]
    fn a_patch_changes_the_place_that_its_hint_names() {
        let read = |_: &str| Ok("def f():\n    return 1\ndef g():\n    return 1\n".to_owned());
        let patch = "*** Begin Patch\n*** Update File: a.py\n@@ def g(): @@\n-    return 1\n+    return 2\n\
                     *** Add File: b.py\n+x = 1\n*** Delete File: c.py\n*** End Patch";
        let changed = changes(patch, &read).unwrap();
        let texts = Vec::from_iter(changed.iter().map(|(path, text)| (path.as_str(), text.as_deref())));
        let updated = "def f():\n    return 1\ndef g():\n    return 2\n";
        assert_eq!(texts, [("a.py", Some(updated)), ("b.py", Some("x = 1\n")), ("c.py", None)]);
        assert!(changes("*** Update File: a.py\n-absent", &read).is_err());
    }

    #[test]
    fn a_move_loses_neither_the_file_nor_an_earlier_change() {
        let read = |_: &str| Ok("old\n".to_owned());
        let kept = |path: &str, text: &str| (path.to_owned(), Some(text.to_owned()));
        assert_eq!(changes("*** Move File: a -> ./a", &read).unwrap(), [kept("./a", "old\n")]);
        let changed = changes("*** Update File: a\n-old\n+new\n*** Move File: a -> b", &read).unwrap();
        assert_eq!(changed, [kept("a", "new\n"), kept("b", "new\n"), ("a".to_owned(), None)]);
    }
}
