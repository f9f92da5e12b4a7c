//! Files that are read whole: settings, environments, rubrics.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::cursor::Cursor;
use crate::encoding::{decode, narrow};
use crate::packing::unpack;
use crate::{Problem, ReadError};

/// The text of a file however it was saved, with `\n` to end its lines.
pub fn read_text(path: &Path) -> Result<String, ReadError> {
    let file = path.display().to_string();
    match File::open(path) {
        Ok(input) => read_text_from(&file, input),
        Err(error) => Err(ReadError { file, problem: error.into() }),
    }
}

/// The same of a stream, which errors call `name`.
pub fn read_text_from(name: &str, input: impl Read + Send + 'static) -> Result<String, ReadError> {
    let read = || {
        let (head, input) = unpack(Box::new(input))?;
        let mut cursor = Cursor::new(narrow(&head, input)?)?;
        let text = decode(cursor.ahead(|_| false)?).map_err(Problem::Whole)?;
        Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    read().map_err(|problem| ReadError {
        file: name.into(),
        problem: match problem {
            Problem::Unsupported(kind) => Problem::NotText(kind),
            Problem::TooLong(_) => Problem::TooLarge,
            other => other,
        },
    })
}
