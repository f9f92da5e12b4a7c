//! From a checkpoint on a server to a folder that PEFT loads as it should.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path as Folder;
use std::sync::Arc;
use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::client::Request;
use super::wire::{Kind, Lora, Path};
use super::{Result, Session, Spec, Tinker, TinkerError};
use crate::Retry;
use crate::retry::{Failure, root_cause};

pub(super) const CONFIG: &str = "adapter_config.json";
const WEIGHTS: &str = "adapter_model.safetensors";
const PART: &str = "download.part";
const TIMEOUT: Duration = Duration::from_secs(3600);
const LONGEST_HEADER: u64 = 100 << 20;

impl Session {
    /// Writes any kind of checkpoint into an existing folder.
    pub fn download(self: &Arc<Self>, path: &Path, dir: &Folder) -> Result<()> {
        let run = self.ask(&Request::new(Method::GET, format!("training_runs/{}", path.model())))?;
        let base = self.client.text(&run, "base_model")?;
        if path.kind() != Kind::Training {
            return self.fetch(path, (&base, None), dir);
        }
        // Servers give these out only once they have been saved again, without the optimiser.
        let mut info =
            self.ask(&Request::json("weights_info", &json!({ "tinker_path": path.to_string() })))?;
        info.as_object_mut().into_iter().for_each(|info| info.retain(|_, value| !value.is_null()));
        let lora = Lora::deserialize(info).map_err(|error| self.client.garbled(&error.to_string()))?;
        Tinker::new(Arc::clone(self), Spec { base, revision: None, lora, start: Some(path.to_string()) })
            .download(dir)
    }

    pub(super) fn fetch(&self, path: &Path, base: (&str, Option<&str>), dir: &Folder) -> Result<()> {
        let route = |id: &str, what: &str| format!("training_runs/{}/checkpoints/{id}/{what}", path.model());
        if path.kind() == Kind::External {
            let listed = self.ask(&Request::new(Method::GET, route(&path.id(), "external_weights_urls")))?;
            for (name, url) in listed["urls"].as_object().into_iter().flatten() {
                if let Some((file, url)) = wanted(Folder::new(name)).zip(url.as_str()) {
                    self.get(url, &dir.join(file))?;
                }
            }
        } else {
            let locate = |id: &str| self.client.send(&Request::new(Method::GET, route(id, "archive")));
            let found = match locate(&path.id()) {
                // SkyRL knows it by its name alone.
                Err(TinkerError::Refused { status: 404, .. }) if path.id() != path.name() => {
                    locate(path.name())
                }
                found => found,
            }?;
            let url = found.location.clone().map_or_else(|| self.client.text(&found.json(), "url"), Ok)?;
            self.get(&url, &dir.join(PART))?;
            unpack(dir).map_err(|error| TinkerError::Failed(format!("cannot unpack {path}: {error}")))?;
        }
        tidy(dir, base)
            .map_err(|error| TinkerError::Failed(format!("{path} is not a whole PEFT adapter: {error}")))
    }

    fn ask(&self, request: &Request) -> Result<Value> {
        Ok(self.client.send_until(request, &self.client.settings.interrupt)?.json())
    }

    /// Without the key, since the URL is signed and may be anyone's.
    fn get(&self, url: &str, file: &Folder) -> Result<()> {
        let url = self.client.url("").join(url).map_err(|error| self.client.garbled(&error.to_string()))?;
        let failed = |why: String| {
            TinkerError::Failed(format!("cannot download from {}: {why}", url.origin().ascii_serialization()))
        };
        let broken = |error: reqwest::Error| Failure::transient(failed(root_cause(&error.without_url())));
        Retry::default().run(&self.client.settings.interrupt, || {
            let mut response = self.client.http.get(url.clone()).timeout(TIMEOUT).send().map_err(broken)?;
            let status = response.status();
            if !status.is_success() {
                return Err(Failure::of_response(failed(status.to_string()), status, response.headers()));
            }
            response.copy_to(&mut File::create(file).map_err(unwritten(file))?).map(drop).map_err(broken)
        })
    }
}

/// The name that we give a file of this name, in whatever folder. No other file is written.
fn wanted(name: &Folder) -> Option<&'static str> {
    [CONFIG, WEIGHTS].into_iter().find(|file| name.file_name().is_some_and(|name| name == *file))
}

/// A tar file, which SkyRL also compresses.
fn unpack(dir: &Folder) -> io::Result<()> {
    let mut file = BufReader::new(File::open(dir.join(PART))?);
    let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
    let reader: Box<dyn Read> =
        if is_gzip { Box::new(flate2::bufread::GzDecoder::new(file)) } else { Box::new(file) };
    for entry in tar::Archive::new(reader).entries()? {
        let mut entry = entry?;
        if let Some(name) = wanted(&entry.path()?) {
            io::copy(&mut entry, &mut File::create(dir.join(name))?)?;
        }
    }
    fs::remove_file(dir.join(PART))
}

/// Tinker has a name of its own for the head, and SkyRL names no `target_modules`, for which PEFT would
/// load two kinds of layer and drop the rest.
fn tidy(dir: &Folder, (base, revision): (&str, Option<&str>)) -> io::Result<()> {
    let open =
        |name| File::open(dir.join(name)).map_err(|error| io::Error::other(format!("{name}: {error}")));
    let (mut old, mut len) = (BufReader::new(open(WEIGHTS)?), [0; 8]);
    old.read_exact(&mut len)?;
    let header: Map<String, Value> =
        serde_json::from_reader((&mut old).take(u64::from_le_bytes(len).min(LONGEST_HEADER)))?;
    let renamed =
        header.into_iter().map(|(name, it)| (name.replace(".model.unembed_tokens.", ".lm_head."), it));
    let header = Map::from_iter(renamed);
    let modules =
        BTreeSet::from_iter(header.keys().filter_map(|name| name.split_once(".lora_")?.0.rsplit('.').next()));

    let mut text = serde_json::to_vec(&header)?;
    text.resize(text.len().next_multiple_of(8), b' ');
    let mut new = File::create(dir.join(PART))?;
    new.write_all(&[&(text.len() as u64).to_le_bytes(), &text[..]].concat())?;
    let needed = header.values().filter_map(|tensor| tensor["data_offsets"][1].as_u64()).max().unwrap_or(0);
    if io::copy(&mut old, &mut new)? < needed || modules.is_empty() {
        return Err(io::Error::other(format!("{WEIGHTS} is cut short, or has no LoRA")));
    }
    fs::rename(dir.join(PART), dir.join(WEIGHTS))?;

    let mut config: Map<String, Value> = serde_json::from_reader(BufReader::new(open(CONFIG)?))?;
    let known = [
        ("base_model_name_or_path", json!(base)),
        ("task_type", json!("CAUSAL_LM")),
        ("target_modules", json!(modules)),
    ];
    let known = known.into_iter().chain(revision.map(|revision| ("revision", json!(revision))));
    config.extend(known.map(|(key, value)| (key.to_owned(), value)));
    fs::write(dir.join(CONFIG), format!("{:#}\n", Value::Object(config)))
}

pub(super) fn unwritten(path: &Folder) -> impl FnOnce(io::Error) -> TinkerError {
    move |error| {
        TinkerError::Failed(format!("cannot write {}: {error}. Check the disk's free space", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As the hosted service names them, in a folder, beside a file that is none of ours.
    fn archive(data: &[u8]) -> Vec<u8> {
        let tensor = |at: usize| json!({ "dtype": "F32", "shape": [1, 1], "data_offsets": [at, at + 4] });
        let header = json!({
            "base_model.model.model.layers.0.mlp.up_proj.lora_A.weight": tensor(0),
            "base_model.model.model.unembed_tokens.lora_A.weight": tensor(4),
        })
        .to_string();
        let weights = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat();
        let mut tar = tar::Builder::new(Vec::new());
        for (name, bytes) in
            [(CONFIG, &br#"{"r": 1, "target_modules": null}"#[..]), (WEIGHTS, &weights), ("other", b"")]
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(bytes.len() as u64);
            tar.append_data(&mut header, format!("inner/{name}"), bytes).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn an_archive_becomes_two_files_with_pefts_names_and_a_short_one_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let receive = |bytes: Vec<u8>| {
            fs::write(dir.path().join(PART), bytes).and_then(|()| unpack(dir.path()))?;
            tidy(dir.path(), ("org/model", Some("abc")))
        };
        receive(archive(b"12345678")).unwrap();
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 2);
        let config: Value = serde_json::from_slice(&fs::read(dir.path().join(CONFIG)).unwrap()).unwrap();
        assert_eq!(config["target_modules"], json!(["lm_head", "up_proj"]));
        assert_eq!([&config["base_model_name_or_path"], &config["revision"]], ["org/model", "abc"]);
        let weights = String::from_utf8_lossy(&fs::read(dir.path().join(WEIGHTS)).unwrap()).into_owned();
        assert!(
            weights.contains("\"base_model.model.lm_head.lora_A.weight\"") && weights.ends_with("12345678")
        );

        assert!(receive(archive(b"1234")).unwrap_err().to_string().contains("cut short"));
        assert!(receive(b"<html>".repeat(200)).is_err());
    }
}
