//! Splits one row of CSV into cells. The `csv` crate accepts any quoting, so that one open quote
//! swallows the rows after it unreported; this tells a broken row from a good one.

use crate::Flaw;
use crate::encoding::decode;

/// Four times what a spreadsheet allows. Bounds the memory that a line of delimiters can take.
const MAX_CELLS: usize = 1 << 16;

pub(crate) struct RawCell {
    pub bytes: Vec<u8>,
    is_quoted: bool,
}

impl RawCell {
    pub fn text(&self, trim: bool) -> Result<String, Flaw> {
        decode(if trim && !self.is_quoted { self.bytes.trim_ascii() } else { &self.bytes }).map(String::from)
    }
}

/// The cells of the row that `text` starts with, and how many bytes were read to find them.
pub(crate) fn split(text: &[u8], delimiter: u8) -> (Result<Vec<RawCell>, Flaw>, usize) {
    let ends_cell = |byte: &u8| *byte == delimiter || *byte == b'\n';
    let skip_spaces =
        |at: usize| at + text[at..].iter().take_while(|&&byte| byte == b' ' && byte != delimiter).count();
    let mut cells = Vec::new();
    let mut at = 0;
    loop {
        let opening = skip_spaces(at);
        let mut quoted = None;
        if text.get(opening) == Some(&b'"') {
            let Some((bytes, length)) = unquote(&text[opening..]) else {
                return (Err(misquoted()), text.len());
            };
            let end = skip_spaces(opening + length);
            if text.get(end).is_none_or(ends_cell) {
                quoted = Some((RawCell { bytes, is_quoted: true }, end));
            } else if delimiter != b'\t' || bytes.iter().any(ends_cell) {
                // TSV is often written with no quoting at all, so there `"Hi" she said` is just text.
                return (Err(misquoted()), end);
            }
        }
        let (cell, end) = quoted.unwrap_or_else(|| {
            let end = text[at..].iter().position(ends_cell).map_or(text.len(), |length| at + length);
            (RawCell { bytes: text[at..end].to_vec(), is_quoted: false }, end)
        });
        cells.push(cell);
        if cells.len() > MAX_CELLS {
            return (Err(too_wide()), end);
        }
        if text.get(end) != Some(&delimiter) {
            return (Ok(cells), end);
        }
        at = end + 1;
    }
}

/// What lies between the quote that `text` starts with and its partner, and the length with both.
fn unquote(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let mut bytes = Vec::new();
    let mut at = 1;
    loop {
        let quote = at + text[at..].iter().position(|&byte| byte == b'"')?;
        bytes.extend_from_slice(&text[at..quote]);
        if text.get(quote + 1) != Some(&b'"') {
            return Some((bytes, quote + 1));
        }
        bytes.push(b'"');
        at = quote + 2;
    }
}

fn misquoted() -> Flaw {
    let cure = r#"put the whole cell in quotes, and write a quote inside it as """#;
    Flaw::new("a quote is left open, or closed in the middle of a cell", cure)
}

fn too_wide() -> Flaw {
    Flaw::new(format!("the row has over {MAX_CELLS} cells"), "check its quotes and line breaks")
}
