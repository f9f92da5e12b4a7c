//! What a file's first bytes say about it, and gzip, which is taken off on the way.

use std::io::{self, Read, Take};

use flate2::read::MultiGzDecoder;

use crate::Problem;

/// Text packs to about a fifth, and one row said over and over to about a hundredth.
pub(crate) const MAX_INFLATION: u64 = 200;
/// This much is read however tightly it is packed.
const FREE_BYTES: u64 = 128 << 20;

pub(crate) type Input = Box<dyn Read + Send>;

/// The first bytes of `input`, and all of it again. Works on pipes, which cannot seek.
pub(crate) fn peek(mut input: Input) -> io::Result<(Vec<u8>, Input)> {
    let mut head = Vec::new();
    input.by_ref().take(64).read_to_end(&mut head)?;
    Ok((head.clone(), Box::new(io::Cursor::new(head).chain(input))))
}

/// As [`peek`], of what is inside any gzip.
pub(crate) fn unpack(input: Input) -> Result<(Vec<u8>, Input), Problem> {
    let (mut head, mut input) = peek(input)?;
    if head.starts_with(b"\x1f\x8b") {
        let decoder = MultiGzDecoder::new(input.take(u64::MAX));
        (head, input) = peek(Box::new(Inflating { decoder, given: 0 }))?;
    }
    foreign_kind(&head).map_or(Ok((head, input)), |kind| Err(Problem::Unsupported(kind)))
}

struct Inflating {
    /// `Take` only counts.
    decoder: MultiGzDecoder<Take<Input>>,
    given: u64,
}

impl Read for Inflating {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.decoder.read(buffer)?;
        self.given += length as u64;
        let packed = u64::MAX - self.decoder.get_ref().limit();
        if self.given > FREE_BYTES.max(MAX_INFLATION * packed) {
            return Err(io::Error::other(Problem::Inflated));
        }
        Ok(length)
    }
}

fn foreign_kind(head: &[u8]) -> Option<&'static str> {
    const KINDS: [(&[u8], &str); 9] = [
        (b"ARROW1\0", "an Arrow file"),
        (b"PK\x03\x04", "an Excel workbook or a zip archive"),
        (b"\xd0\xcf\x11\xe0", "an Excel workbook"),
        (b"\x28\xb5\x2f\xfd", "compressed with zstd"),
        (b"\xfd7zXZ", "compressed with xz"),
        (b"BZh9", "compressed with bzip2"),
        (b"\x1f\x8b", "gzipped twice"),
        (b"{\\rtf", "rich text"),
        (b"version https://git-lfs", "a Git LFS pointer, which `git lfs pull` replaces with the data"),
    ];
    KINDS.iter().find(|(magic, _)| head.starts_with(magic)).map(|&(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::{Compression, write::GzEncoder};

    use super::*;

    #[test]
    fn a_small_file_does_not_unpack_without_end() {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&vec![b'\n'; 1 << 20]).unwrap();
        let megabyte = encoder.finish().unwrap();
        let (_, mut input) = unpack(Box::new(io::Cursor::new(megabyte.repeat(1000)))).unwrap();
        let error = io::copy(&mut input, &mut io::sink()).unwrap_err();
        assert!(matches!(error.into(), Problem::Inflated));
    }
}
