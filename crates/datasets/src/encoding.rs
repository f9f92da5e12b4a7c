//! Bytes to text. UTF-16 is converted as a stream. UTF-8 and Windows-1252 agree on ASCII, so rows
//! are found first and decoded one by one: a stray byte then costs a row, not the file.

use std::borrow::Cow;

use encoding_rs::{UTF_16BE, UTF_16LE, WINDOWS_1252};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::packing::Input;
use crate::{Flaw, Problem};

/// Converts `input`, which starts with `head`, if it is UTF-16.
pub(crate) fn narrow(head: &[u8], input: Input) -> Result<Input, Problem> {
    let encoding = match head {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => return Err(Problem::Unsupported("UTF-32 text")),
        [0xff, 0xfe, ..] | [1..=0xff, 0, 1..=0xff, 0, ..] => UTF_16LE,
        [0xfe, 0xff, ..] | [0, 1..=0xff, 0, 1..=0xff, ..] => UTF_16BE,
        // Fixed-width exports leave the odd NUL in text.
        _ if head.iter().filter(|&&byte| byte == 0).count() > 2 => {
            return Err(Problem::Unsupported("a binary file"));
        }
        _ => return Ok(input),
    };
    Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(input)))
}

/// UTF-8 where the bytes are valid as such, or else Windows-1252 where that is believable.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Flaw> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok(text.into());
    }
    let is_partly_utf8 = bytes.utf8_chunks().any(|chunk| !chunk.valid().is_ascii());
    let (text, _) = WINDOWS_1252.decode_without_bom_handling(bytes);
    if is_partly_utf8 || !looks_western(&text) {
        return Err(Flaw::new("the text is neither UTF-8 nor Windows-1252", "save the file as UTF-8"));
    }
    Ok(text)
}

/// Any bytes decode as Windows-1252, but Cyrillic or Chinese ones come out as whole words of
/// accented letters and signs, which no Western language has, and Japanese ones as a string of
/// the rarest signs.
fn looks_western(text: &str) -> bool {
    let is_ordinary = |c: char| c.is_ascii() || "‘’“”„«»–—…•\u{a0}".contains(c);
    text.matches(['‚', 'ƒ', 'ˆ', '‰', '˜']).count() < 3
        && text.split(is_ordinary).all(|run| run.chars().count() < 4 && !run.contains(char::is_control))
}
