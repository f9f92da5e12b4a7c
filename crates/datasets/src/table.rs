//! CSV and its relatives. The wanted columns show which line is the header, and which delimiter
//! is in use.

use std::cmp::Reverse;

use serde_json::Value;

use crate::column::check_header;
use crate::cursor::{Cursor, count_lines, is_fence};
use crate::quoting::{RawCell, split};
use crate::row::{Cell, Record, check_crowding};
use crate::{Column, Flaw, Problem};

const DELIMITERS: &[u8] = b",;\t|";
/// How far down titles and notes may push the header.
const HEADER_LINES: usize = 50;
/// How many rows have a say in whether the line above them is their header.
const WITNESSES: usize = 8;

pub(crate) struct Table {
    cursor: Cursor,
    header: Header,
}

#[derive(Default)]
struct Header {
    /// Lines between the cursor and the header.
    offset: usize,
    names: Vec<String>,
    delimiter: u8,
    /// Typed as `a, b`, so the spaces around a cell are layout and not content.
    is_padded: bool,
}

impl Table {
    pub fn new(mut cursor: Cursor, columns: &[Column]) -> Result<Self, Problem> {
        if cursor.skip_while(|byte| byte == b'\n')?.is_none() {
            return Ok(Self { cursor, header: Header::default() });
        }
        let declared = declared_delimiter(cursor.peek_line()?);
        if declared.is_some() {
            cursor.skip_line()?;
        }
        let delimiters = if declared.is_some() { declared.as_slice() } else { DELIMITERS };
        let header = Header::find(cursor.window(), delimiters, columns);
        check_header(columns, &header.names()).map_err(Problem::Whole)?;
        for _ in 0..=header.offset {
            cursor.skip_line()?;
        }
        Ok(Self { cursor, header })
    }

    pub fn next_record(&mut self) -> Result<Option<Record>, Problem> {
        while self.cursor.skip_while(|byte| byte == b'\n')?.is_some() {
            let line = self.cursor.line();
            match self.texts()? {
                Ok(texts) if self.header.is_filler(&texts) => {}
                texts => {
                    return Ok(Some(Record {
                        line,
                        cells: texts.and_then(|texts| self.header.label(texts)),
                    }));
                }
            }
        }
        Ok(None)
    }

    fn texts(&mut self) -> Result<Result<Vec<String>, Flaw>, Problem> {
        loop {
            let (cells, length) = split(self.cursor.window(), self.header.delimiter);
            if length == self.cursor.window().len() && self.cursor.widen()? {
                continue;
            }
            let room = check_crowding(&self.cursor.window()[..length]);
            match &cells {
                Ok(_) => self.cursor.advance(length),
                Err(flaw) => self.cursor.abandon_line(count_lines(&self.cursor.window()[..length]), flaw)?,
            }
            return Ok(room
                .and(cells)
                .and_then(|cells| cells.iter().map(|cell| cell.text(self.header.is_padded)).collect()));
        }
    }
}

impl Header {
    /// The first line that names the most wanted columns or, with none named, that the rows below it fit.
    fn find(head: &[u8], delimiters: &[u8], columns: &[Column]) -> Self {
        let lines = head.split(|&byte| byte == b'\n').take(HEADER_LINES).enumerate();
        let readings = lines
            .flat_map(|(offset, line)| delimiters.iter().filter_map(move |&d| Self::read(offset, line, d)));
        let best = readings.min_by_key(|header| {
            let names = header.names();
            let wanted = columns.iter().filter(|column| column.is_among(&names)).count();
            let named = names.iter().filter(|name| !name.is_empty()).count();
            let is_table = named >= 2 && (wanted > 0 || header.fits_rows(head));
            (Reverse(wanted), !is_table, header.offset, Reverse(named))
        });
        best.unwrap_or_default()
    }

    fn read(offset: usize, line: &[u8], delimiter: u8) -> Option<Self> {
        let cells = split(line, delimiter).0.ok()?;
        let name =
            |cell: &RawCell| cell.text(true).unwrap_or_else(|_| String::from_utf8_lossy(&cell.bytes).into());
        let is_padded = line.windows(2).any(|pair| pair == [delimiter, b' ']);
        Some(Self { offset, names: cells.iter().map(name).collect(), delimiter, is_padded })
    }

    /// A title with a comma in it has several cells too, but not so many as most rows.
    fn fits_rows(&self, head: &[u8]) -> bool {
        let mut rest =
            head.splitn(self.offset + 2, |&byte| byte == b'\n').nth(self.offset + 1).unwrap_or_default();
        let (mut fitting, mut seen) = (0, 0);
        while seen < WITNESSES && !rest.is_empty() {
            let (cells, length) = split(rest, self.delimiter);
            seen += usize::from(length > 0);
            fitting += usize::from(cells.is_ok_and(|cells| (2..=self.names.len()).contains(&cells.len())));
            rest = rest.get(length + 1..).unwrap_or_default();
        }
        2 * fitting > seen
    }

    fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    /// An empty row, a code fence, or the header again, as where two files were joined.
    fn is_filler(&self, texts: &[String]) -> bool {
        if matches!(texts, [only] if is_fence(only.as_bytes())) {
            return true;
        }
        let texts = texts.iter().map(|text| text.trim());
        texts.clone().all(str::is_empty) || texts.eq(self.names.iter().map(|name| name.trim()))
    }

    fn label(&self, texts: Vec<String>) -> Result<Vec<Cell>, Flaw> {
        if texts.iter().skip(self.names.len()).any(|text| !text.trim().is_empty()) {
            return Err(Flaw::new(
                format!("the row has {} cells and the header has {}", texts.len(), self.names.len()),
                format!("put quotes around a cell that holds {:?}", char::from(self.delimiter)),
            ));
        }
        let mut values =
            texts.into_iter().map(|text| if text.is_empty() { Value::Null } else { text.into() });
        let cell = |name: &String| Cell {
            name: name.clone(),
            value: values.next().unwrap_or_default(),
            spelling: None,
        };
        Ok(self.names.iter().map(cell).filter(|cell| !cell.name.is_empty()).collect())
    }
}

/// Excel's `sep=;` line.
fn declared_delimiter(line: &[u8]) -> Option<u8> {
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let (key, rest) = line.split_at_checked(4)?;
    rest.first().copied().filter(|byte| key.eq_ignore_ascii_case(b"sep=") && byte.is_ascii())
}
