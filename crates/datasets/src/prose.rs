use std::path::Path;
use std::{fs, io};

/// A small text file that a person wrote, in whichever encoding their editor chose.
pub fn read_text(path: &Path) -> io::Result<String> {
    let bytes = fs::read(path)?;
    let fallback =
        if str::from_utf8(&bytes).is_ok() { encoding_rs::UTF_8 } else { encoding_rs::WINDOWS_1252 };
    // A byte-order mark outranks the fallback.
    Ok(fallback.decode(&bytes).0.into_owned())
}
