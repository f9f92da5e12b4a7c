//! `import`: conversations from files and from Hermes.

use std::path::PathBuf;
use std::time::Duration;

use clotho_core::{Role, Tools, Transcript};
use clotho_datasets::{BadRow, ReadError, Transcripts, read_tools};
use serde::Serialize;

use crate::delivering::{refusal, unreadable};
use crate::{Added, App, AppError, Archive, Event, Forgotten, Result};

/// A batch is one transaction, and `serve` waits for it to record.
const BATCH_ROWS: usize = 250;
const BATCH_BYTES: usize = 4 << 20;
/// Skipped rows beyond these are only counted.
const MOST_NAMED: usize = 100;
const MOST_WARNED: usize = 20;
const WATCH_EVERY: Duration = Duration::from_millis(500);

pub struct Request {
    pub paths: Vec<PathBuf>,
    /// Schemas for the conversations that have none.
    pub tools: Option<PathBuf>,
    pub tags: Vec<String>,
    pub strict: bool,
    pub watch: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Imported {
    pub added: usize,
    /// Known already, with less in them.
    pub grown: usize,
    pub known: usize,
    /// Erased with `forget`, which watching does not undo.
    pub forgotten: usize,
    pub skipped: usize,
    /// The first of the skipped rows.
    pub places: Vec<Skipped>,
}

#[derive(Debug, Serialize)]
pub struct Skipped {
    pub file: String,
    pub line: u64,
    pub error: String,
}

impl App {
    pub fn import(&self, request: &Request) -> Result<Imported> {
        let tools = request.tools.as_deref().map(read_tools).transpose().map_err(unreadable)?;
        self.vet(request)?;
        let mut import = Import {
            app: self,
            request,
            tools,
            archive: self.archive()?,
            batch: Vec::new(),
            batch_bytes: 0,
            counts: Imported::default(),
        };
        let outcome = import.run();
        import.archive.index()?;
        outcome?;
        match import.counts {
            counts if counts.read() == 0 && counts.skipped > 0 && !request.watch => {
                Err(counts.refusal("no row could be read"))
            }
            counts => Ok(counts),
        }
    }

    /// Makes every refusal that can be made before anything is written.
    fn vet(&self, Request { paths, strict, watch, .. }: &Request) -> Result<()> {
        let mut counts = Imported::default();
        for path in paths {
            let refuse = |why: &str| Err(refusal(path, why));
            let is_pipe = path.exists() && !path.is_file() && !path.is_dir();
            let transcripts = (!is_pipe).then(|| Transcripts::open(path)).transpose().map_err(unreadable)?;
            match transcripts {
                _ if *watch && !transcripts.as_ref().is_some_and(Transcripts::is_live) => {
                    return refuse("--watch follows only Hermes's state.db; import this file without it");
                }
                None if *strict => {
                    return refuse("--strict reads a file twice; save this stream to one first");
                }
                Some(transcripts) if *strict => {
                    for (done, read) in transcripts.enumerate() {
                        self.tell(Event::Counting { label: "Checking", done, total: None });
                        if self.interrupt().is_raised() {
                            return Err(AppError::Failed("stopped; nothing was imported".into()));
                        } else if let Err(bad) = read.map_err(unreadable)? {
                            counts.skip(self, bad);
                        }
                    }
                }
                _ => {}
            }
        }
        if counts.skipped > 0 { Err(counts.refusal("with --strict, nothing was imported")) } else { Ok(()) }
    }
}

struct Import<'a> {
    app: &'a App,
    request: &'a Request,
    tools: Option<Tools>,
    archive: Archive,
    batch: Vec<Transcript>,
    batch_bytes: usize,
    counts: Imported,
}

impl Import<'_> {
    fn run(&mut self) -> Result<()> {
        let mut watched = Vec::new();
        for path in &self.request.paths {
            let mut transcripts = Transcripts::open(path).map_err(unreadable)?;
            if let Err(error) = self.drain(&mut transcripts)? {
                return Err(AppError::Input(format!("{error}. {}", self.counts.so_far())));
            }
            watched.extend(self.request.watch.then_some(transcripts));
        }
        if self.request.watch {
            self.watch(&mut watched)
        } else if self.app.interrupt().is_raised() {
            Err(AppError::Failed(format!("stopped. {}", self.counts.so_far())))
        } else {
            Ok(())
        }
    }

    /// A database may be locked or missing for a while, so that is said once and outlasted.
    fn watch(&mut self, watched: &mut [Transcripts]) -> Result<()> {
        let (mut announced, mut trouble) = (None, Vec::new());
        while !self.app.interrupt().is_raised() {
            let (added, grown) = (self.counts.added, self.counts.grown);
            if announced.replace((added, grown)) != Some((added, grown)) {
                self.archive.index()?;
                self.app
                    .tell(Event::Notice(&format!("Watching: {added} added, {grown} grown. Ctrl-C stops.")));
            }
            std::thread::sleep(WATCH_EVERY);
            let earlier = std::mem::take(&mut trouble);
            for transcripts in &mut *watched {
                let refreshed = transcripts.refresh();
                trouble.extend(refreshed.and(self.drain(transcripts)?).err().map(|error| error.to_string()));
            }
            trouble.iter().filter(|error| !earlier.contains(error)).for_each(|error| self.app.warn(error));
        }
        Ok(())
    }

    /// The inner error is the file's, and what came before it has been stored.
    fn drain(&mut self, transcripts: &mut Transcripts) -> Result<Result<(), ReadError>> {
        let mut outcome = Ok(());
        for read in transcripts.take_while(|_| !self.app.interrupt().is_raised()) {
            match read {
                Ok(Ok(transcript)) => self.add(transcript)?,
                Ok(Err(bad)) => self.counts.skip(self.app, bad),
                Err(error) => outcome = Err(error),
            }
        }
        self.commit().map(|()| outcome)
    }

    fn add(&mut self, mut transcript: Transcript) -> Result<()> {
        let lines =
            [&transcript.entries].into_iter().chain(&transcript.abandoned).chain(&transcript.rejected);
        let messages = lines.flatten().map(|entry| &entry.message);
        // Until its first reply, there is no telling whether the proxy is recording it too.
        if self.request.watch && !messages.clone().any(|message| message.role == Role::Assistant) {
            return Ok(());
        }
        for message in messages {
            self.batch_bytes += message.content.len() + message.reasoning.as_ref().map_or(0, String::len);
            self.batch_bytes +=
                message.tool_calls.iter().map(|it| it.arguments.to_string().len()).sum::<usize>();
        }
        self.batch_bytes += transcript.tools.as_ref().map_or(0, |tools| tools.json().len());
        transcript.tools = transcript.tools.or_else(|| self.tools.clone());
        transcript.tags.extend_from_slice(&self.request.tags);
        self.batch.push(transcript);
        if self.batch.len() >= BATCH_ROWS || self.batch_bytes >= BATCH_BYTES { self.commit() } else { Ok(()) }
    }

    fn commit(&mut self) -> Result<()> {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.batch_bytes = 0;
        let forgotten = if self.request.watch { Forgotten::Skip } else { Forgotten::Restore };
        for added in self.archive.add(std::mem::take(&mut self.batch), forgotten)? {
            *match added {
                Added::New(_) => &mut self.counts.added,
                Added::Grown(_) => &mut self.counts.grown,
                Added::Known(_) => &mut self.counts.known,
                Added::Forgotten => &mut self.counts.forgotten,
            } += 1;
        }
        if !self.request.watch {
            self.app.tell(Event::Counting { label: "Importing", done: self.counts.read(), total: None });
        }
        Ok(())
    }
}

impl Imported {
    /// How many conversations there were.
    pub fn read(&self) -> usize {
        self.added + self.grown + self.known + self.forgotten
    }

    fn skip(&mut self, app: &App, bad: BadRow) {
        self.skipped += 1;
        if self.skipped <= MOST_WARNED {
            app.warn(bad.to_string());
        } else if self.skipped == MOST_WARNED + 1 {
            app.warn(format!("more rows are broken; --json names the first {MOST_NAMED}"));
        }
        if self.skipped <= MOST_NAMED {
            let (file, error) = (bad.place.file.to_string(), app.redacted(&bad.flaw.to_string()));
            self.places.push(Skipped { file, line: bad.place.line, error });
        }
    }

    fn refusal(&self, consequence: &str) -> AppError {
        let first = self.places.first().map(|it| format!("{}:{}: {}", it.file, it.line, it.error));
        AppError::Input(format!("{consequence} ({} broken). {}", self.skipped, first.unwrap_or_default()))
    }

    fn so_far(&self) -> String {
        format!("What came before is imported ({} added), and importing again will not repeat it", self.added)
    }
}
