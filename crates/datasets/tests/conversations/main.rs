//! Conversations in and out.

#![cfg(test)]

mod examples;
mod hermes;
mod shapes;
mod sharegpt;

use std::path::Path;

use clotho_core::{Entry, Transcript};
use clotho_datasets::{BadRow, Transcripts};
use tempfile::NamedTempFile;

fn file(text: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    file
}

fn read(path: impl AsRef<Path>) -> Vec<Result<Transcript, BadRow>> {
    Transcripts::open(path.as_ref()).unwrap().map(Result::unwrap).collect()
}

#[track_caller]
fn only(path: impl AsRef<Path>) -> Transcript {
    let [only] = read(path).try_into().unwrap();
    only.unwrap()
}

/// Such as `user:hi | assistant:hello`.
fn outline(line: &[Entry]) -> String {
    let said = |Entry { message, .. }: &Entry| {
        let calls = String::from_iter(message.tool_calls.iter().map(|call| format!("{}()", call.name)));
        format!("{}:{}{calls}", format!("{:?}", message.role).to_lowercase(), message.content)
    };
    Vec::from_iter(line.iter().map(said)).join(" | ")
}
