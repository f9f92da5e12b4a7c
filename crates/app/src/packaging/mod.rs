//! `adapter export`: an adapter in the forms that other programs load.

mod card;
mod modelfile;
mod tokenizer;

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clotho_chat::Chat;
use clotho_engine::export::{Exporter, Kept, Metadata};
use clotho_engine::{Adapter, AdapterConfig, Config};
use clotho_remote::tinker::wire;
use serde::Serialize;
use serde_json::{Map, Value};

pub use clotho_engine::export::Dtype;

use crate::files::{parent, publish, publish_file};
use crate::models::Located;
use crate::{AdapterInfo, App, AppError, Event, Result};

const CARD: &str = "README.md";
const OLLAMA_WEIGHTS: &str = "model.gguf";
/// Below this share of the adapter's change, the user is told that rounding took the rest.
const ENOUGH_KEPT: f64 = 0.9;

pub struct Request {
    pub adapter: String,
    pub format: Format,
    /// Of merged weights.
    pub dtype: Option<Dtype>,
    pub output: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Format {
    Peft,
    Merged,
    Gguf,
    GgufLora,
    Ollama,
}

#[derive(Debug, Serialize)]
pub struct Packaged {
    pub adapter: String,
    pub format: Format,
    pub dtype: Dtype,
    pub output: String,
    pub card: String,
    /// The share of the adapter's change that outlasted rounding, if it was merged.
    pub kept: Kept,
}

/// One export, with all that could be refused already settled.
struct Package<'a> {
    name: &'a str,
    model: &'a Located,
    exporter: Exporter<'a>,
    dtype: Dtype,
    card: &'a str,
}

impl App {
    pub fn export_adapter(&self, request: &Request) -> Result<Packaged> {
        if !request.adapter.starts_with(wire::Path::SCHEME) {
            return self.package(self.adapter(&request.adapter)?, request);
        }
        let path: wire::Path = request.adapter.parse().map_err(AppError::Input)?;
        request.dtype().and(request.claim())?;
        let beside = parent(&request.output);
        let dir =
            tempfile::Builder::new().prefix(".download-").tempdir_in(beside).map_err(AppError::io(beside))?;
        self.download_checkpoint(&path, dir.path())?;
        self.package(AdapterInfo::read(path.name(), dir.path().into())?, request)
    }

    fn package(&self, info: AdapterInfo, request: &Request) -> Result<Packaged> {
        let Request { format, ref output, .. } = *request;
        let (dtype, card_path) = (request.dtype()?, request.claim()?);
        let model = self.locate_exactly(&AdapterConfig::load(&info.path)?.base, Some(&info.path))?;
        let card = &card::write(&info, &model.base, request, dtype);
        let packaged = |kept| {
            let [output, card] = [output, &card_path].map(|path| path.display().to_string());
            Packaged { adapter: info.name.clone(), format, dtype, output, card, kept }
        };
        // A Tinker server trains models that the engine cannot check an adapter against.
        if format == Format::Peft && model.unsupported.is_some() {
            let copy = |dir: &Path, file| {
                fs::copy(info.path.join(file), dir.join(file)).map_err(AppError::io(output))
            };
            publish(output, |dir| {
                AdapterConfig::FILES.iter().try_for_each(|file| copy(dir, file).map(drop))?;
                put(&dir.join(CARD), card)
            })?;
            return Ok(packaged(None));
        }
        let adapter = model.sound_adapter(&info.path)?;
        if adapter.has_head() && format != Format::Peft {
            return Err(AppError::Input(format!(
                "`{}` changes the output head, which only --format peft can hold. For the others, train without \
                 train_unembed",
                info.name
            )));
        }
        let exporter = Exporter {
            config: &model.config,
            adapter: &adapter,
            interrupt: self.interrupt(),
            progress: &|label, done, total| self.tell(Event::Counting { label, done, total: Some(total) }),
        };
        let package = Package { name: &info.name, model: &model, exporter, dtype, card };
        let kept = package.publish(format, output).map_err(|error| match self.interrupt().is_raised() {
            true => AppError::Failed("stopped before the export was whole, so nothing was written".into()),
            false => error,
        })?;
        if format.is_file() {
            publish_file(&card_path, |draft| put(draft, card))?;
        }
        if let Some(kept) = kept.filter(|&kept| kept < ENOUGH_KEPT) {
            self.warn(format!(
                "rounding to {dtype} kept only {:.0}% of the adapter's change. Choose a finer --dtype, or a \
                 format that keeps the adapter apart: peft or gguf-lora",
                kept * 100.0
            ));
        }
        Ok(packaged(kept))
    }
}

impl Request {
    fn dtype(&self) -> Result<Dtype> {
        let refuse = |why: &str| Err(AppError::Input(why.into()));
        match (self.format, self.dtype) {
            (Format::Peft | Format::GgufLora, None | Some(Dtype::F32)) => Ok(Dtype::F32),
            (Format::Peft | Format::GgufLora, _) => {
                refuse("an adapter on its own is written in f32; --dtype is for merged, gguf and ollama")
            }
            (Format::Merged, Some(Dtype::Q8_0)) => {
                refuse("safetensors has no q8_0; choose --format gguf, or --dtype f16, bf16 or f32")
            }
            // Not bf16, the usual type of a base model: it rounds much of a small change away.
            (_, dtype) => Ok(dtype.unwrap_or(Dtype::F16)),
        }
    }

    /// Makes sure that nothing is in the way, and says where the model card goes.
    fn claim(&self) -> Result<PathBuf> {
        let Self { format, output, .. } = self;
        let refuse = |path: &Path, why| Err(AppError::Input(format!("{}: {why}", path.display())));
        if output.file_name().is_none() || (format.is_file() && output.to_string_lossy().ends_with('/')) {
            return refuse(output, "this is a folder; give the export a name inside it");
        } else if !parent(output).is_dir() {
            return refuse(output, "its folder does not exist; create that first");
        }
        let card = if format.is_file() { output.with_added_extension("md") } else { output.join(CARD) };
        let is_empty_folder = |path: &Path| fs::read_dir(path).is_ok_and(|mut it| it.next().is_none());
        let is_taken = |path: &&PathBuf| {
            path.symlink_metadata().is_ok_and(|it| format.is_file() || !it.is_dir() || !is_empty_folder(path))
        };
        let taken = [output, &card].into_iter().find(is_taken);
        match taken {
            Some(taken) => refuse(taken, "this already exists; remove it, or choose another --output"),
            None => Ok(card),
        }
    }
}

impl Package<'_> {
    /// What can be refused is worked out before the base model's weights are downloaded.
    fn publish(&self, format: Format, output: &Path) -> Result<Kept> {
        let Self { model, exporter, .. } = self;
        match format {
            Format::Peft => self.folder(output, |dir| {
                exporter.adapter.save_checked(dir, &model.base, &model.config)?;
                Ok(None)
            }),
            Format::Merged => self.folder(output, |dir| self.merged(dir)),
            Format::Gguf => {
                let (tokenizer, _) = tokenizer::metadata(model)?;
                publish_file(output, |file| self.gguf(file, tokenizer))
            }
            Format::GgufLora => publish_file(output, |file| {
                exporter.gguf_lora(file, self.about())?;
                Ok(None)
            }),
            Format::Ollama => {
                let (tokenizer, start) = tokenizer::metadata(model)?;
                let modelfile = modelfile::write(&model.chat, &start)?;
                self.folder(output, |dir| {
                    put(&dir.join("Modelfile"), modelfile)?;
                    self.gguf(&dir.join(OLLAMA_WEIGHTS), tokenizer)
                })
            }
        }
    }

    fn folder(&self, output: &Path, fill: impl FnOnce(&Path) -> Result<Kept>) -> Result<Kept> {
        publish(output, |dir| put(&dir.join(CARD), self.card).and_then(|()| fill(dir)))
    }

    fn gguf(&self, file: &Path, tokenizer: Metadata) -> Result<Kept> {
        let about = [self.about(), tokenizer].concat();
        Ok(self.exporter.gguf(self.model.download()?, file, self.dtype, about)?)
    }

    /// A GGUF file is often passed on alone, so it holds its card as well.
    fn about(&self) -> Metadata {
        vec![("general.name".into(), self.name.into()), ("general.description".into(), self.card.into())]
    }

    fn merged(&self, dir: &Path) -> Result<Kept> {
        let base = self.model.download()?;
        for file in Chat::FILES.iter().filter(|file| base.join(file).exists()) {
            let (from, to) = (base.join(file), dir.join(file));
            let bytes = fs::read(&from).map_err(AppError::io(&from))?;
            fs::create_dir_all(parent(&to)).map_err(AppError::io(&to))?;
            put(&to, self.amended(file, &bytes).map_or(bytes, String::into_bytes))?;
        }
        Config::load(dir)?;
        Chat::load(dir)?;
        Ok(self.exporter.safetensors(base, &dir.join("model.safetensors"), self.dtype)?)
    }

    /// A config without the paths that transformers notes in it, and with the dtype that is now true.
    fn amended(&self, file: &str, bytes: &[u8]) -> Option<String> {
        let text = str::from_utf8(bytes).ok().filter(|_| file.ends_with("config.json"))?;
        let mut config: Map<_, _> = serde_json::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        config.retain(|key, _| !key.ends_with("name_or_path") && !key.ends_with("_file"));
        if file == "config.json" {
            let dtype = match self.dtype {
                Dtype::F16 => "float16",
                Dtype::Bf16 => "bfloat16",
                _ => "float32",
            };
            // The second is what older versions of transformers read.
            config.extend(["dtype", "torch_dtype"].map(|key| (key.into(), dtype.into())));
        }
        Some(format!("{:#}\n", Value::Object(config)))
    }
}

impl Located {
    /// The adapter in `dir`, if it fits this model and has not diverged.
    pub(crate) fn sound_adapter(&self, dir: &Path) -> Result<Adapter> {
        self.check_runs_here()?;
        Some(Adapter::load(dir, &self.config, 0)?).filter(Adapter::is_finite).ok_or_else(|| {
            AppError::Input(format!(
                "{} holds NaN or infinite weights, so its training diverged; use an earlier checkpoint",
                dir.display()
            ))
        })
    }
}

impl Format {
    fn is_file(self) -> bool {
        matches!(self, Self::Gguf | Self::GgufLora)
    }
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Ok(match name {
            "peft" => Self::Peft,
            "merged" => Self::Merged,
            "gguf" => Self::Gguf,
            "gguf-lora" | "gguf_lora" => Self::GgufLora,
            "ollama" => Self::Ollama,
            _ => return Err("choose peft, merged, gguf, gguf-lora or ollama"),
        })
    }
}

fn put(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::write(path, contents).map_err(AppError::io(path))
}
