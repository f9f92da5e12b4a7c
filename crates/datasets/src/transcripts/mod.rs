//! Conversations from a file of any kind. Each row is recognised by itself, so kinds may be mixed.

mod messages;
mod shapes;

use std::path::Path;

use clotho_core::Transcript;

use crate::hermes::{Database, Exports};
use crate::{BadRow, Place, ReadError, Row, Rows};

/// As with [`Rows`], the outer error ends the stream and the inner one skips a conversation.
pub struct Transcripts {
    source: Source,
    place: Option<Place>,
}

enum Source {
    Hermes(Box<Database>),
    Rows(Box<Rows>, Exports),
}

impl Transcripts {
    /// `path` is a file, or Hermes's home folder.
    pub fn open(path: &Path) -> Result<Self, ReadError> {
        let source = match Database::locate(path) {
            Some(path) => Source::Hermes(Box::new(Database::open(path)?)),
            None => Source::Rows(Box::new(Rows::open(path, &shapes::COLUMNS)?), Exports::default()),
        };
        Ok(Self { source, place: None })
    }

    /// The row that was read last. A database has none.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// Whether [`Self::refresh`] can find more.
    pub fn is_live(&self) -> bool {
        matches!(self.source, Source::Hermes(_))
    }

    /// Lets the stream go on, with the conversations that have changed since they were read.
    pub fn refresh(&mut self) -> Result<(), ReadError> {
        match &mut self.source {
            Source::Hermes(database) => database.refresh(),
            Source::Rows(..) => Ok(()),
        }
    }
}

impl Iterator for Transcripts {
    type Item = Result<Result<Transcript, BadRow>, ReadError>;

    fn next(&mut self) -> Option<Self::Item> {
        let (rows, exports) = match &mut self.source {
            Source::Hermes(database) => return database.next(),
            Source::Rows(rows, exports) => (rows, exports),
        };
        for row in rows {
            let Row { place, fields } = match row {
                Ok(Ok(row)) => row,
                Ok(Err(bad)) => return Some(Ok(Err(bad))),
                Err(error) => return Some(Err(error)),
            };
            self.place = Some(place.clone());
            let read = if Exports::recognises(&fields) {
                exports.read(fields).transpose()
            } else {
                Some(shapes::transcript(fields))
            };
            if let Some(read) = read {
                return Some(Ok(read.map_err(|flaw| BadRow { place, flaw })));
            }
        }
        exports.next_held().map(|transcript| Ok(Ok(transcript)))
    }
}
