//! The dataset, read once from end to end before anything is asked.
//!
//! This run's prompts then wait in a temporary file. So they take no memory, the dataset may be a pipe, and
//! what is run is what was checked, even if the dataset changes meanwhile.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::num::NonZero;
use std::path::Path;

use clotho_core::{BackendError, Tools};
use clotho_envs::{EnvError, Item};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::settings::{Settings, Shard};
use crate::task::count;
use crate::{App, AppError, Event, Result};

/// Bad lines beyond these are only counted, unless --verbose is given.
const MOST_NAMED: usize = 20;

pub(super) struct Prompts {
    /// In all shards together, and within --items.
    pub total: usize,
    /// Of every usable row, so that --items can be raised later.
    pub fingerprint: String,
    pub skipped: usize,
    pub with_images: usize,
    pub first_image: Option<String>,
    spool: BufWriter<File>,
}

impl Prompts {
    pub fn read(
        app: &App,
        items: impl Iterator<Item = Result<Result<Item, String>, EnvError>>,
        dataset: &Path,
        settings: &Settings,
    ) -> Result<Self> {
        let (shard, most) =
            (settings.shard.unwrap_or(Shard::WHOLE), settings.items.map_or(usize::MAX, NonZero::get));
        let mut spool = BufWriter::new(tempfile::tempfile().map_err(no_room)?);
        let (mut hash, mut usable) = (Sha256::new(), 0);
        let (mut skipped, mut first_skipped, mut with_images, mut first_image) = (0, None, 0, None);
        for (read, item) in items.enumerate() {
            if app.interrupt.is_raised() {
                return Err(BackendError::Interrupted.into());
            } else if read % 10_000 == 9_999 {
                app.tell(Event::Counting { label: "Reading", done: read + 1, total: None });
            }
            let Item { prompt, answer, origin, tools, files, fields } = match item? {
                Ok(item) => item,
                Err(bad) => {
                    skipped += 1;
                    if skipped <= MOST_NAMED || settings.verbose {
                        app.warn(&bad);
                    }
                    first_skipped.get_or_insert(bad);
                    continue;
                }
            };
            let content = serde_json::to_string(&(prompt, answer, tools, files, &fields))
                .map_err(|it| no_room(it.into()))?;
            hash.update(&content);
            if usable < most && shard.has(usable) {
                writeln!(spool, "[{usable},{},{content}]", json!(origin)).map_err(no_room)?;
                if fields.get("image").and_then(Value::as_str).is_some_and(|image| !image.is_empty()) {
                    with_images += 1;
                    first_image.get_or_insert(origin);
                }
            }
            usable += 1;
        }
        let (name, lines) = (dataset.display(), count(skipped, "bad line"));
        match first_skipped {
            Some(first) if usable == 0 => {
                return Err(AppError::Input(format!(
                    "{name} has no usable prompt, and {lines}. The first is {first}"
                )));
            }
            Some(first) if settings.strict => {
                return Err(AppError::Input(format!(
                    "{name} has {lines}, and --strict allows none. The first is {first}"
                )));
            }
            None if usable == 0 => {
                return Err(AppError::Input(format!(
                    r#"{name} is empty; give it lines such as {{"prompt": "..."}}"#
                )));
            }
            Some(_) if skipped > MOST_NAMED && !settings.verbose => {
                app.warn(format!("skipped {lines} of {name}; --verbose names them all"));
            }
            _ => {}
        }
        spool.rewind().map_err(no_room)?;
        let fingerprint = format!("{:x}", hash.finalize());
        Ok(Self { total: usable.min(most), fingerprint, skipped, with_images, first_image, spool })
    }

    /// This shard's, each with its `prompt_index`.
    pub fn into_items(self) -> impl Iterator<Item = Result<(usize, Item)>> {
        let read = |line: io::Result<String>| {
            let (index, origin, (prompt, answer, tools, files, fields)) = serde_json::from_str(&line?)?;
            let tools = Option::<Vec<Value>>::and_then(tools, |schemas| Tools::new(&schemas));
            Ok((index, Item { prompt, answer, origin, tools, files, fields }))
        };
        BufReader::new(self.spool.into_parts().0).lines().map(move |line| read(line).map_err(no_room))
    }
}

fn no_room(source: io::Error) -> AppError {
    AppError::Io { path: std::env::temp_dir(), source }
}
