//! Bringing one blob into the cache. It gets its final name only once it is whole and verified.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use sha2::{Digest, Sha256};

use super::api::{Address, Attempt, Blob};
use super::cache::{create_parent, size_of};
use super::{Download, Hub, HubError, names};

const CHUNK: usize = 1 << 18;

pub struct Transfer<'a> {
    pub hub: &'a Hub,
    pub repo: Address<'a>,
    pub file: &'a str,
    pub blob: &'a Blob,
    /// Outlives errors and the process, so that the next try carries on from its end.
    pub partial: &'a Path,
}

impl Transfer<'_> {
    pub fn save_as(&self, path: &Path) -> Result<(), HubError> {
        create_parent(self.partial)?;
        let resumed = self.received() > 0;
        match self.complete() {
            // The fault may lie in what an earlier process left behind.
            Err(HubError::Corrupt { .. }) if resumed => self.complete(),
            outcome => outcome,
        }?;
        fs::rename(self.partial, path).map_err(HubError::at(path))
    }

    fn complete(&self) -> Result<(), HubError> {
        let on_disk = HubError::at(self.partial);
        let mut out = File::options().create(true).append(true).open(self.partial).map_err(&on_disk)?;
        while self.received() < self.blob.size {
            // A try that gains ground is a success, so a large file survives any number of drops.
            let before = self.received();
            self.hub.retry.run(&self.hub.interrupt, || match self.receive(&mut out) {
                Err(failure) if !failure.is_transient() || self.received() <= before => Err(failure),
                _ => Ok(()),
            })?;
        }
        if let Some(what) = self.flaw()? {
            fs::remove_file(self.partial).map_err(&on_disk)?;
            return Err(HubError::Corrupt { file: self.file.to_owned(), what });
        }
        out.sync_all().map_err(on_disk)
    }

    /// Appends what one connection delivers.
    fn receive(&self, out: &mut File) -> Attempt<()> {
        let api = &self.hub.api;
        let mut progress =
            Download { file: self.file.to_owned(), done: self.received(), total: self.blob.size };
        let (mut body, start) = api.read(self.repo, self.file, progress.done)?;
        let mut repeated = progress.done - start;
        let mut buffer = vec![0; CHUNK];
        while progress.done < progress.total {
            (self.hub.on_progress)(&progress);
            self.check_interrupt()?;
            let chunk = match body.read(&mut buffer).map_err(|error| api.broken(&error))? {
                0 => return Err(api.broken(&io::Error::from(io::ErrorKind::UnexpectedEof))),
                length => &buffer[..length],
            };
            // Skipping what a server sends twice, and not starting over, means the file only grows.
            let (old, new) = chunk.split_at(repeated.min(chunk.len() as u64) as usize);
            out.write_all(new).map_err(HubError::at(self.partial))?;
            repeated -= old.len() as u64;
            progress.done += new.len() as u64;
        }
        (self.hub.on_progress)(&progress);
        Ok(())
    }

    fn flaw(&self) -> Result<Option<&'static str>, HubError> {
        Ok(if self.received() != self.blob.size {
            Some("size")
        } else if names::is_sha256(&self.blob.etag) && self.sha256()? != self.blob.etag {
            Some("SHA-256")
        } else {
            None
        })
    }

    fn sha256(&self) -> Result<String, HubError> {
        let mut file = File::open(self.partial).map_err(HubError::at(self.partial))?;
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; CHUNK]);
        loop {
            self.check_interrupt()?;
            match file.read(&mut buffer).map_err(HubError::at(self.partial))? {
                0 => return Ok(format!("{:x}", hasher.finalize())),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    fn received(&self) -> u64 {
        size_of(self.partial).unwrap_or(0)
    }

    fn check_interrupt(&self) -> Result<(), HubError> {
        if self.hub.interrupt.is_raised() { Err(HubError::Interrupted) } else { Ok(()) }
    }
}
