//! The `clotho` package, which the binary carries and writes out for an interpreter to import.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

macro_rules! embed {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!(concat!("../../../../python/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "clotho/__init__.py",
    "clotho/_bridge.py",
    "clotho/_config.py",
    "clotho/_context.py",
    "clotho/_environment.py",
    "clotho/_fields.py",
    "clotho/_items.py",
    "clotho/_loop.py",
    "clotho/_session.py",
    "clotho/_stacks.py",
    "clotho/_worker.py",
    "clotho/hermes.py",
    "clotho/py.typed",
    "clotho_imports.py",
];

/// Brings `python/` in the home up to date, and returns it. The package is told where this binary is.
pub fn supply(home: &Path) -> io::Result<PathBuf> {
    let (folder, binary) = (home.join("python"), env::current_exe()?);
    std::os::unix::fs::DirBuilderExt::mode(fs::DirBuilder::new().recursive(true), 0o700)
        .create(folder.join("clotho"))?;
    let own = [("clotho/binary", binary.as_os_str().as_encoded_bytes())];
    for (name, bytes) in FILES.iter().map(|(name, text)| (*name, text.as_bytes())).chain(own) {
        if fs::read(folder.join(name)).ok().as_deref() != Some(bytes) {
            let mut draft = tempfile::NamedTempFile::new_in(&folder)?;
            draft.write_all(bytes)?;
            draft.persist(folder.join(name))?;
        }
    }
    Ok(folder)
}
