//! `read_file`, `write_file` and `search_files`.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{CallError, Tool};
use crate::Workspace;
use crate::sandbox::{Command, quote, quote_path};

const MOST_LINES: usize = 2000;
const IMAGES: [&str; 6] = [".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp"];

#[derive(Deserialize)]
struct Read {
    path: String,
    offset: Option<usize>,
    limit: Option<usize>,
}

#[derive(Deserialize)]
struct Write {
    path: String,
    content: String,
}

#[derive(Deserialize)]
struct Search {
    pattern: String,
    target: Option<String>,
    path: Option<String>,
    file_glob: Option<String>,
    limit: Option<usize>,
    #[serde(default)]
    offset: usize,
    output_mode: Option<String>,
    #[serde(default)]
    context: u16,
}

pub(super) fn read() -> Tool {
    let parameters = [("path*", "string"), ("offset", "integer"), ("limit", "integer")];
    Tool::new(
        ["file", "read_file", "Read a text file, with line numbers."],
        &parameters,
        |workspace, asked: Read| {
            let bytes = load(workspace, &asked.path)?;
            let is_image = IMAGES.iter().any(|ending| asked.path.to_lowercase().ends_with(ending));
            let is_binary = is_image || bytes.contains(&0);
            let text = String::from_utf8_lossy(if is_binary { &[] } else { &bytes });
            let (first, limit) =
                (asked.offset.unwrap_or(1).max(1), asked.limit.unwrap_or(500).clamp(1, MOST_LINES));
            let lines = (1..)
                .zip(text.lines())
                .skip(first - 1)
                .take(limit)
                .map(|(nth, line)| format!("{nth}|{line}"));
            let total = text.lines().count();
            Ok(json!({
                "content": Vec::from_iter(lines).join("\n"),
                "total_lines": total,
                "file_size": bytes.len(),
                "truncated": first.saturating_add(limit) <= total,
                "is_binary": is_binary,
                "is_image": is_image,
            }))
        },
    )
    .reading()
}

pub(super) fn write() -> Tool {
    let parameters = [("path*", "string"), ("content*", "string")];
    Tool::new(
        ["file", "write_file", "Write a whole file."],
        &parameters,
        |workspace, Write { path, content }| {
            let parent = path.rsplit_once('/').map(|(parent, _)| format!("[ -d {} ]", quote_path(parent)));
            let probe = parent
                .map(|script| workspace.sandbox()?.run(Command { script: &script, ..Command::default() }));
            let dirs_created = probe.transpose()?.is_some_and(|probe| probe.exit_code != 0);
            save(workspace, &path, &content)?;
            Ok(json!({ "bytes_written": content.len(), "dirs_created": dirs_created }))
        },
    )
}

pub(super) fn search() -> Tool {
    let parameters = [
        ("pattern*", "string"),
        ("target", "content|files"),
        ("path", "string"),
        ("file_glob", "string"),
        ("limit", "integer"),
        ("offset", "integer"),
        ("output_mode", "content|files_only|count"),
        ("context", "integer"),
    ];
    let about = ["file", "search_files", "Search in files by a regex, or for files by a glob."];
    Tool::new(about, &parameters, find).reading()
}

pub(super) fn load(workspace: &Workspace<'_>, path: &str) -> Result<Vec<u8>, CallError> {
    workspace
        .sandbox()?
        .read(path)?
        .map_err(|error| CallError::Told(format!("cannot read {path:.200}: {error}")))
}

pub(super) fn save(workspace: &Workspace<'_>, path: &str, text: &str) -> Result<(), CallError> {
    let written = workspace.sandbox()?.write(path, text.as_bytes())?;
    written.map_err(|error| CallError::Told(format!("cannot write {path:.200}: {error}")))
}

/// In order of path, since a folder's own order differs from one sandbox to the next.
fn find(workspace: &Workspace<'_>, asked: Search) -> Result<Value, CallError> {
    let Search { pattern, target, path, file_glob, limit, offset, output_mode, context } = asked;
    let by_name = target.as_deref() == Some("files");
    let mode = if by_name { "files_only" } else { output_mode.as_deref().unwrap_or("content") };
    let search = if by_name {
        let glob = pattern.rsplit('/').next().unwrap_or_default();
        let glob = if glob.contains(['*', '?', '[']) { glob.into() } else { format!("*{glob}*") };
        format!(r#"find "$p" -name .git -prune -o -type f -name {} -print0"#, quote(&glob))
    } else {
        let only = file_glob.map(|glob| format!("--include={}", quote(&glob))).unwrap_or_default();
        let dialect = "d=-P; echo | grep -qP '' 2>/dev/null || d=-E";
        format!(
            r#"{dialect}; grep -rnIH --null $d -C{context} --exclude-dir=.git {only} -e {} "$p"; [ $? -lt 2 ]"#,
            quote(&pattern)
        )
    };
    let script =
        format!("p={}; case $p in -*) p=./$p;; esac\n{search}", quote_path(path.as_deref().unwrap_or(".")));
    let found = workspace.sandbox()?.run(Command { script: &script, ..Command::default() })?;
    if found.exit_code != 0 && !found.output.contains('\0') {
        return Err(CallError::Told(format!(
            "the search failed: {:.500}",
            found.stopped.unwrap_or(found.output).trim()
        )));
    }
    let mut hits: Vec<(&str, usize, &str, bool)> = match by_name {
        true => found.output.split_terminator('\0').map(|path| (path, 0, "", true)).collect(),
        false => found.output.lines().filter_map(hit).collect(),
    };
    hits.sort_unstable();
    let mut counts = Map::new();
    for (path, ..) in hits.iter().filter(|hit| hit.3) {
        let count = counts.entry(*path).or_insert(0.into());
        *count = (count.as_u64().unwrap_or_default() + 1).into();
    }
    let (key, all): (_, Vec<Value>) = match mode {
        "count" => return Ok(json!({ "total_count": hits.iter().filter(|hit| hit.3).count(), "counts": counts })),
        "files_only" => ("files", counts.keys().map(|path| json!(path)).collect()),
        _ => ("matches", hits.iter().map(|(path, line, text, _)| json!({ "path": path, "line": line, "content": format!("{text:.500}") })).collect()),
    };
    let shown = Vec::from_iter(all.iter().skip(offset).take(limit.unwrap_or(50)));
    Ok(
        json!({ "total_count": all.len(), "truncated": offset.saturating_add(shown.len()) < all.len(), key: shown }),
    )
}

/// The path, the number and the text of one of grep's lines, and whether it matched or is context.
fn hit(line: &str) -> Option<(&str, usize, &str, bool)> {
    let (path, rest) = line.split_once('\0')?;
    let (number, text) = rest.split_once([':', '-'])?;
    Some((path, number.parse().ok()?, text, rest[number.len()..].starts_with(':')))
}
