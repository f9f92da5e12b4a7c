//! From what `--model` says to a running backend.
//!
//! It goes in two stages, so that an unsupported model, or a job that cannot fit, is refused before
//! its weights are downloaded.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use clotho_chat::Chat;
use clotho_core::{Backend, Interrupt};
use clotho_engine::{
    Adapter, AdapterConfig, BaseModel, Budget, Config, Cpu, EngineError, Job, KernelPath, Local, Model,
    weight_files,
};
use clotho_remote::{Repo, RepoKind};

use crate::adapters::Origin;
use crate::gate::{Live, missing_live};
use crate::home::is_plain_name;
use crate::machine::{self, GB};
use crate::rewarding::refuse_reward_model;
use crate::settings::{DEFAULT_MODEL, Settings};
use crate::{App, AppError, Event, Result};

/// The tokenizer, the items and the program itself.
pub(crate) const OVERHEAD: u64 = 100 << 20;

/// On this machine, or on a Tinker server.
pub(crate) type Opened = Box<dyn Backend + Send>;

/// A model that has been found and understood, but not yet loaded.
pub(crate) struct Located {
    pub base: BaseModel,
    /// The adapter that `--model` named, if it named one.
    pub adapter: Option<(PathBuf, AdapterConfig)>,
    pub config: Config,
    pub chat: Chat,
    /// Why the local engine cannot run it. `config` then has only its vocabulary and its context.
    pub unsupported: Option<String>,
    folder: Folder,
}

/// A folder on disk, or a hub snapshot whose files arrive as they are asked for.
enum Folder {
    Local(PathBuf),
    Hub(Box<Repo>),
}

/// What a backend is opened for.
#[derive(Clone, Copy)]
pub(crate) struct Work {
    /// Tokens in the longest prompt with its reply.
    pub longest: usize,
    /// These three are as in [`Job`].
    pub shared: usize,
    pub sequences: usize,
    pub trained: usize,
}

impl App {
    /// A model that writes replies.
    pub(crate) fn locate(&self, model: &str) -> Result<Located> {
        self.locate_any(model)?.for_chat()
    }

    /// This very revision of a base model, under the adapter in that folder.
    pub(crate) fn locate_exactly(&self, base: &BaseModel, adapter: Option<&Path>) -> Result<Located> {
        self.locate_any_exactly(base, adapter)?.for_chat()
    }

    /// It may be a reward model.
    pub(crate) fn locate_any(&self, model: &str) -> Result<Located> {
        let live = (model == "live").then(|| self.live()).transpose()?;
        if let Some(name) = live.as_ref().and_then(|live| live.adapter.as_ref()) {
            self.adapter_folder(name).map_err(|_| missing_live(name))?;
        }
        let model = live.as_ref().map_or(model, Live::model);
        let named = Some(self.home.adapters().join(model)).filter(|dir| is_plain_name(model) && dir.is_dir());
        let (folder, base) = match named {
            Some(dir) => (Folder::Local(dir), BaseModel::default()),
            None => self.folder(model, None)?,
        };
        folder.fetch(&AdapterConfig::FILES[..1])?;
        if !folder.dir().join(AdapterConfig::FILE).exists() {
            return Located::read(folder, base, None);
        }
        folder.fetch(&AdapterConfig::FILES)?;
        self.locate_any_exactly(&AdapterConfig::load(folder.dir())?.base, Some(folder.dir()))
    }

    pub(crate) fn locate_any_exactly(&self, base: &BaseModel, adapter: Option<&Path>) -> Result<Located> {
        let (folder, base) = self.folder(&base.name, base.revision.as_deref())?;
        let adapter = adapter.map(|dir| AdapterConfig::load(dir).map(|config| (dir.to_owned(), config)));
        Located::read(folder, base, adapter.transpose()?)
    }

    /// The tokenizer and the template alone, of a model that we need not be able to run.
    pub(crate) fn tokenizer(&self, name: &str) -> Result<Chat> {
        let (folder, _) = self.folder(name, None)?;
        folder.fetch(Chat::FILES)?;
        Ok(Chat::load(folder.dir())?)
    }

    fn folder(&self, name: &str, revision: Option<&str>) -> Result<(Folder, BaseModel)> {
        let path = Path::new(name);
        if path.is_dir() {
            let dir = path.canonicalize().map_err(AppError::io(path))?;
            return Ok((
                Folder::Local(dir.clone()),
                BaseModel { name: dir.display().to_string(), revision: None },
            ));
        }
        if path.exists() || name.matches('/').count() != 1 || name.starts_with(['/', '.', '~']) {
            return Err(AppError::Input(format!(
                "`{name}` is not a model. Name a folder with safetensors weights, a hub id such as \
                 {DEFAULT_MODEL}, or an adapter from `clotho adapter list`"
            )));
        }
        let repo = self.hub.repo(RepoKind::Model, name, revision)?;
        let base = BaseModel { name: name.to_owned(), revision: Some(repo.commit().to_owned()) };
        Ok((Folder::Hub(Box::new(repo)), base))
    }

    /// For training, a model without an adapter gets a new one.
    pub(crate) fn open_backend(&self, model: &Located, settings: &Settings, work: Work) -> Result<Opened> {
        self.open_backend_until(model, settings, work, self.interrupt.clone())
    }

    pub(crate) fn open_backend_until(
        &self,
        model: &Located,
        settings: &Settings,
        work: Work,
        interrupt: Interrupt,
    ) -> Result<Opened> {
        Ok(match self.runs_on_tinker(model, settings.backend)? {
            true => Box::new(self.open_tinker(model, settings, interrupt)?),
            false => Box::new(self.open_local(model, settings, work)?.with_interrupt(interrupt)),
        })
    }

    fn open_local(&self, model: &Located, settings: &Settings, work: Work) -> Result<Local> {
        model.check_runs_here()?;
        let Located { base, config, .. } = model;
        let (Work { longest, shared, sequences, trained }, trains) = (work, work.trained > 0);
        let fresh_rank = if trains { settings.rank } else { 0 };
        let rank = model.adapter.as_ref().map_or(fresh_rank, |(_, adapter)| adapter.rank);
        let job = Job { longest, shared, sequences, rank, trained };
        let budget = fit(config, job, settings)?;

        let (cpu, weights) = model.load(&settings.kernels, settings.threads)?;
        let adapter = match &model.adapter {
            Some((dir, _)) => Some(Adapter::load(dir, config, settings.seed)?),
            None => trains.then(|| Adapter::new(config, rank, settings.alpha as f32, settings.seed)),
        };
        let adapter = adapter.map(|it| {
            if trains && settings.train_unembed { it.with_head(config, settings.seed) } else { it }
        });
        let (kernels, memory) = (cpu.path().to_string(), budget.bytes(config, job) + OVERHEAD);
        self.tell(Event::Opened { model: &base.name, kernels: &kernels, threads: cpu.threads(), memory });
        let (local, observer) = (Local::new(cpu, weights, base.clone(), adapter), self.observer.clone());
        Ok(local.with_budget(budget).on_drawn(move |tokens| observer(Event::Drew(tokens))))
    }
}

/// The bytes that a model may take, and the words for whose limit that is.
pub(crate) fn allowance(max_memory: Option<f64>) -> (u64, &'static str) {
    match max_memory {
        Some(gigabytes) => ((gigabytes * GB) as u64, "--max-memory allows"),
        None => (machine::available_memory(), "this machine has free"),
    }
}

fn fit(config: &Config, job: Job, settings: &Settings) -> Result<Budget> {
    let (available, whose) = allowance(settings.max_memory);
    Budget::fit(config, job, available.saturating_sub(OVERHEAD)).map_err(|needed| {
        AppError::Input(format!(
            "with sequences of up to {} tokens, this job needs {:.1} GB of memory, and {whose} {:.1} GB. \
             Lower --max-tokens or --rank, leave out long prompts with --max-length, or choose a smaller \
             --model",
            job.longest,
            needed.saturating_add(OVERHEAD) as f64 / GB,
            available as f64 / GB,
        ))
    })
}

impl Located {
    pub fn check_runs_here(&self) -> Result<()> {
        let refuse = |why| Err(AppError::Input(format!("{why}. A Tinker server may have it: see --backend")));
        self.unsupported.as_ref().map_or(Ok(()), refuse)
    }

    /// Where its adapter came from, if it has one that Clotho trained.
    pub fn origin(&self) -> Result<Option<Origin>> {
        self.adapter.as_ref().map_or(Ok(None), |(dir, _)| Origin::read(dir))
    }

    /// Downloads the base model's weights if need be, and reads them.
    pub fn load(&self, kernels: &str, threads: Option<NonZero<usize>>) -> Result<(Cpu, Model)> {
        let path: KernelPath = kernels.parse().map_err(|error| AppError::Input(format!("{error}")))?;
        let dir = self.download()?;
        let cpu = Cpu::new(path, threads.unwrap_or_else(machine::cores));
        let weights = Model::load(dir, self.config.clone(), &cpu)?;
        Ok((cpu, weights))
    }

    /// The base model's folder, which may not hold its weights yet.
    pub fn dir(&self) -> &Path {
        self.folder.dir()
    }

    /// The base model's folder, with its weights.
    pub fn download(&self) -> Result<&Path> {
        self.folder.fetch(&["model.safetensors", "model.safetensors.index.json"])?;
        if let Folder::Hub(repo) = &self.folder {
            // With the hub out of reach, only asking for a file tells an outage from an absence.
            let shards = weight_files(repo.dir())?.into_iter();
            let mut wanted = shards.filter(|file| repo.is_offline() || repo.files().contains(file));
            wanted.try_for_each(|file| repo.get(&file).map(drop))?;
        }
        Ok(self.dir())
    }

    fn for_chat(self) -> Result<Self> {
        self.adapter.iter().try_for_each(|(dir, _)| refuse_reward_model(dir))?;
        Ok(self)
    }

    fn read(folder: Folder, base: BaseModel, adapter: Option<(PathBuf, AdapterConfig)>) -> Result<Self> {
        folder.fetch(&["config.json"])?;
        let chat = || folder.fetch(Chat::FILES).and_then(|()| Ok(Chat::load(folder.dir())?));
        let (config, chat, unsupported) = match Config::load(folder.dir()) {
            Err(error @ EngineError::Unsupported { .. }) => {
                let outline = Config::outline(folder.dir()).and_then(|config| Some((config, chat().ok()?)));
                let Some((config, chat)) = outline else { return Err(error.into()) };
                (config, chat, Some(error.to_string()))
            }
            config => (config?, chat()?, None),
        };
        Ok(Self { chat, base, adapter, config, unsupported, folder })
    }
}

impl Folder {
    fn dir(&self) -> &Path {
        match self {
            Self::Local(dir) => dir,
            Self::Hub(repo) => repo.dir(),
        }
    }

    /// Makes sure of those among `files` that the model has.
    fn fetch(&self, files: &[&str]) -> Result<()> {
        if let Self::Hub(repo) = self {
            let mut present = repo.files().iter().filter(|file| files.contains(&file.as_str()));
            present.try_for_each(|file| repo.get(file).map(drop))?;
        }
        Ok(())
    }
}
