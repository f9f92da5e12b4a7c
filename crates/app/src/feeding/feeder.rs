//! A fed run's source of groups: it asks the API for each step's batch, and answers environments meanwhile.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clotho_chat::Chat;
use clotho_core::{Backend, BackendError};
use clotho_envs::Purpose;
use clotho_remote::atropos::{ApiError, Claim, Client, Fetched, Trainer};
use clotho_train::{Delivery, Source, TrainError};
use serde_json::{Map, Value, json};

use super::launcher::Launched;
use super::rows::{Reader, Temperatures};
use super::{API_URL, Address, Feed, LOOPBACK, Port, Provider, Script, Service};
use crate::corpus::Lineage;
use crate::home::is_plain_name;
use crate::models::Located;
use crate::queue::Limits;
use crate::runs::Run;
use crate::serving::{Learner, Office, Terms};
use crate::settings::{BackendKind, Settings};
use crate::task::{Task, count, length_limit};
use crate::{App, AppError, Result, Voice};

/// For an API that is started at the same moment as the run.
const FIRST_CONTACT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(50);
/// A wait longer than this is told of.
const LONG_WAIT: Duration = Duration::from_secs(30);
/// Fewer sequences than this are not worth a round of their own.
const LEAST_ROUND: usize = 64;
const QUEUE: &str = "queue";

pub(crate) struct Feeder {
    pub feed: Feed,
    /// What `--eval-data` and `--reward` name.
    pub held_out: Option<Task>,
    pub longest: usize,
    pub batch_size: usize,
    pub lineage: Lineage,
    /// To the config of an atroposlib file. Those in the run's record are redacted.
    changes: Map<String, Value>,
    voice: Voice,
    /// The fields from here on stop in this order, so that nothing is left asking what has gone.
    link: RefCell<Option<Link>>,
    office: Office,
    learner: Arc<Learner>,
    port: Port,
}

/// From when training begins until it ends.
struct Link {
    child: Option<Launched>,
    client: Client,
    trainer: Trainer,
    /// Whether the API keeps a batch until it is acknowledged.
    lends: bool,
    reader: Reader,
    /// The run's own API, and its folder.
    own: Option<(Port, PathBuf)>,
}

/// Since the last group arrived.
struct Wait {
    since: Instant,
    queued: Option<u64>,
    /// A group may follow the longest round at once, so that is not counted.
    longest_round: Duration,
    replies: usize,
}

impl App {
    /// The API is tried first, so that a wrong URL is found before a model is downloaded.
    pub(crate) fn feeder(
        &self,
        feed: &Feed,
        settings: &Settings,
        locate: impl FnOnce() -> Result<Located>,
    ) -> Result<(Feeder, Located)> {
        let (mut feed, mut token) = (feed.clone(), self.key("CLOTHO_TOKEN"));
        match &mut feed.from {
            Provider::Api { origin, url } => {
                let url = url.get_or_insert_with(|| {
                    let is_same =
                        |url: &String| self.api_client(url, POLL).is_ok_and(|it| it.origin() == *origin);
                    self.key(API_URL).filter(is_same).unwrap_or(origin.clone())
                });
                self.api_client(url, FIRST_CONTACT)?
                    .info(Duration::from_secs_f64(feed.idle_timeout.min(10.0)))?;
            }
            Provider::File(_) if feed.host == LOOPBACK => token = None,
            Provider::File(_) => {}
        }
        let file =
            settings.eval_data.as_ref().filter(|_| !settings.no_eval).map(|file| file.display().to_string());
        let own = Settings { env: Default::default(), ..settings.clone() };
        let items = file.map(|file| self.load_items(&file, &own, Purpose::Evaluate)).transpose()?;
        let model = locate()?;
        let held_out =
            items.map(|items| self.fit_items(items, &model, settings, Purpose::Evaluate)).transpose()?;

        if settings.eval_every.is_some() && held_out.is_none() && feed.url().is_some() {
            self.warn(
                "only --eval-data is scored here; for an environment's own scores, give it `steps_per_eval`",
            );
        }

        let (longest, _) = length_limit(&model, settings);
        let batch_size = settings.batch_size.unwrap_or(settings.grpo(longest).groups * settings.group_size);
        let mut config = model.config.clone();
        config.context = longest;
        let terms = Terms {
            config,
            max_tokens: settings.max_tokens,
            round: batch_size.max(LEAST_ROUND),
            ignores_top_p: feed.ignore_top_p,
        };
        let wandb = [self.wandb_group(settings).unwrap_or_default(), self.wandb_project(settings)];
        let (learner, office) = Learner::new(model.base.name.clone(), wandb, terms, self.voice()?);
        let (learner, address) =
            (Arc::new(learner), Address { host: feed.host.clone(), port: feed.port, token });
        let port = self.listen(Service::Policy(Arc::clone(&learner)), address)?;
        if let Provider::Api { .. } = feed.from {
            // A resumed run must be where its environments look for it.
            feed.port = port.number;
        }
        let (lineage, voice, link) = (Lineage::default(), self.voice()?, RefCell::default());
        Ok((
            Feeder {
                feed,
                held_out,
                longest,
                batch_size,
                lineage,
                changes: settings.env.clone(),
                voice,
                link,
                office,
                learner,
                port,
            },
            model,
        ))
    }
}

impl Feeder {
    /// The sequences that are sampled at once.
    pub fn round(&self) -> usize {
        self.batch_size.max(LEAST_ROUND)
    }

    /// For the run's id.
    pub fn name(&self) -> String {
        let stem = if let Provider::File(script) = &self.feed.from { script.path.file_stem() } else { None };
        stem.and_then(|stem| stem.to_str())
            .filter(|stem| stem.len() < 80 && is_plain_name(stem))
            .unwrap_or("api")
            .into()
    }

    /// Registers the run, whose checkpoint covers `step`, and starts whatever it has to.
    pub fn begin(&self, app: &App, run: &Run, model: &Located, step: usize) -> Result<()> {
        // A run that has gone back to its checkpoint begins anew, and is given the later batches again.
        drop(self.link.take());
        let (settings, feed) = (&run.record.settings, &self.feed);
        let (url, own) = match &feed.from {
            Provider::Api { origin, url } => (url.as_ref().unwrap_or(origin).clone(), None),
            Provider::File(_) => {
                let (dir, address) =
                    (run.dir().join(QUEUE), Address { host: LOOPBACK.into(), port: 0, token: None });
                let queue = app.queue_in(&dir, Limits::default())?.without_environments();
                let port = app.listen(Service::Api(Arc::new(queue)), address)?;
                (port.url.clone(), Some((port, dir)))
            }
        };
        let client = app.api_client(&url, feed.patience())?;
        self.voice.notice(&format!(
            "Serving the policy at {}/v1, and taking groups from {}",
            self.port.url,
            client.origin()
        ));
        let trainer = Trainer {
            wandb_group: self.learner.wandb_group.clone(),
            wandb_project: self.learner.wandb_project.clone(),
            batch_size: self.batch_size,
            max_token_len: self.longest as i64,
            checkpoint_dir: feed.checkpoint_dir.clone().unwrap_or(run.dir().display().to_string()),
            save_checkpoint_interval: settings.checkpoint_every as i64,
            starting_step: step,
            num_steps: settings.steps as i64,
            // Two homes may each have a run of this name.
            run_id: Some(format!("{}.{}", run.record.run_id, run.record.created.subsec_microsecond())),
        };
        let lends = client.register(&trainer)?;
        if !lends {
            self.voice.warn("this API keeps no batch, so a crash loses those since the last checkpoint; `clotho api` keeps them");
            let theirs = client.info(FIRST_CONTACT)?.batch_size;
            if theirs != self.batch_size as i64 {
                return Err(AppError::Failed(format!(
                    "the API ignored this run's settings, and has a batch size of {theirs}; restart it"
                )));
            }
        }
        let path = run.dir().join("temperatures");
        let temperatures =
            Temperatures::open(&path, settings.temperature as f32).map_err(AppError::io(&path))?;
        let is_on_tinker = settings.backend == BackendKind::Tinker;
        let reader = Reader { vocab: model.config.vocab, longest: self.longest, temperatures, is_on_tinker };
        let script = if let Provider::File(script) = &feed.from { Some(script) } else { None };
        let key = app.key("CLOTHO_TOKEN").filter(|_| self.port.url.ends_with("<token>"));
        let child = script.map(|script| self.launch(script, run, model.dir(), (&url, key))).transpose()?;
        self.link.replace(Some(Link { child, client, trainer, lends, reader, own }));
        Ok(())
    }

    /// After the last checkpoint. No more groups are wanted, and those that are left are purged.
    pub fn end(&self) {
        let Some(Link { child, client, trainer, lends, own, .. }) = self.link.take() else { return };
        drop(child);
        if let Some((port, dir)) = own {
            drop(port);
            _ = std::fs::remove_dir_all(dir);
        } else if lends
            && let Err(error) = client.acknowledge(&Claim { finished: true, ..claim(&trainer, 0) })
        {
            self.voice.warn(&format!("the API still holds this run's groups: {error}"));
        }
    }

    fn launch(
        &self,
        script: &Script,
        run: &Run,
        model: &Path,
        (api, key): (&str, Option<String>),
    ) -> Result<Launched> {
        let settings = &run.record.settings;
        let mut order = json!({ "env": self.changes, "openai": script.openai });
        if let Some(every) = settings.eval_every {
            order["env"]["steps_per_eval"] = json!(every);
        }
        let policy = format!("{}/v1", self.port.url.trim_end_matches("/<token>"));
        for (section, name, value) in [
            ("env", "rollout_server_url", json!(api)),
            ("env", "tokenizer_name", json!(model)),
            ("env", "group_size", json!(settings.group_size)),
            ("env", "batch_size", json!(self.batch_size)),
            ("env", "total_steps", json!(settings.steps)),
            ("env", "max_token_length", json!(settings.max_tokens)),
            ("openai", "base_url", json!(policy)),
            ("openai", "api_key", json!(key.unwrap_or("x".into()))),
            ("openai", "model_name", json!(model)),
            ("openai", "tokenizer_name", json!(model)),
        ] {
            order[section][name] = value;
        }
        Launched::serve(
            settings.python.as_deref().unwrap_or(Path::new("python3")),
            script,
            order,
            &run.dir().join("figures"),
        )
    }

    fn unpack(&self, reader: &Reader, fetched: Fetched) -> Vec<Result<Delivery, String>> {
        let read = |(nth, json): (usize, &serde_json::value::RawValue)| {
            let (rows, too_long) =
                reader.read(json.get()).map_err(|why| format!("a group was sent, but {why}"))?;
            if too_long > 0 {
                self.voice.warn_once(&format!(
                    "sequences of over {} tokens are not trained on; raise --max-length",
                    self.longest
                ));
            }
            let version = fetched.policy_versions.get(nth).copied().flatten();
            Ok(Delivery { env: fetched.environments.get(nth).cloned().flatten(), version, rows })
        };
        fetched.batch.iter().flatten().map(AsRef::as_ref).enumerate().map(read).collect()
    }

    /// All that is known of why no batch has come.
    fn why(&self, wait: &Wait, reason: Option<String>) -> String {
        let queued =
            wait.queued.map(|groups| format!("the API has {} queued", count(groups as usize, "group")));
        let policy = match (self.learner.take_refusal(), wait.replies) {
            (Some(refusal), _) => format!("The policy refused a request: {refusal}"),
            (None, 0) => format!("Nothing was sampled; check that environments use {}/v1", self.port.url),
            (None, replies) => format!(
                "The policy wrote {replies} replies meanwhile, so an environment may be dropping its groups, as \
                 it does when their scores are equal"
            ),
        };
        format!("{}. {policy}", reason.or(queued).unwrap_or_default())
    }
}

impl Source for Feeder {
    fn batch(
        &self,
        backend: &mut dyn Backend,
        chat: &Chat,
        step: usize,
    ) -> Result<Vec<Result<Delivery, String>>, TrainError> {
        let mut link = self.link.borrow_mut();
        let link = link.as_mut().ok_or_else(|| TrainError::Starved("the run is not registered".into()))?;
        let (mut wait, mut has_told) = (Wait::new(None), false);
        loop {
            // Asked first: all that it sent before it went is then in the queue.
            let exit = link.child.as_mut().and_then(Launched::status);
            let fetched = link.client.batch(&claim(&link.trainer, step)).map_err(cut_off)?;
            match &fetched.batch {
                Some(groups) if !groups.is_empty() => return Ok(self.unpack(&link.reader, fetched)),
                // The API has been reset, or has started again without its memory.
                Some(_) => {
                    link.trainer.starting_step = step - 1;
                    link.lends = link.client.register(&link.trainer).map_err(cut_off)?;
                }
                None => {}
            }
            let queued = link.client.queued().map_err(cut_off)?;
            if queued != wait.queued {
                wait = Wait::new(queued);
            }
            let idle = wait.since.elapsed().saturating_sub(wait.longest_round);
            if let Some(exit) = exit {
                return Err(TrainError::Starved(format!(
                    "the environment has stopped ({exit}); its own output says why"
                )));
            } else if idle > self.feed.patience() {
                let (seconds, why) = (self.feed.idle_timeout, self.why(&wait, fetched.reason));
                return Err(TrainError::Starved(format!(
                    "no group has come within the --idle-timeout of {seconds} s: {why}"
                )));
            } else if idle > LONG_WAIT && !std::mem::replace(&mut has_told, true) {
                self.voice.notice(&format!("Waiting for groups: {}", self.why(&wait, fetched.reason)));
            }

            // `run-api` logs each request, and is slow to answer it.
            let (begun, poll) = (Instant::now(), if link.lends { POLL } else { 5 * POLL });
            let round = self.office.attend(backend, chat, step - 1, poll)?;
            (wait.longest_round, wait.replies) =
                (wait.longest_round.max(begun.elapsed()), wait.replies + round.replies);
            for (prompt, temperature) in round.prompts {
                link.reader
                    .temperatures
                    .note(&prompt, temperature)
                    .map_err(|error| TrainError::Journal(error.into()))?;
            }
        }
    }

    fn figures(&self) -> BTreeMap<String, f64> {
        let mut link = self.link.borrow_mut();
        link.as_mut().and_then(|link| link.child.as_mut()).map(Launched::figures).unwrap_or_default()
    }

    /// If this fails, the next acknowledgement or a resume covers it.
    fn release(&self, step: usize) {
        if let Some(link) = self.link.borrow().as_ref().filter(|link| link.lends) {
            _ = link.client.acknowledge(&claim(&link.trainer, step));
        }
    }
}

impl Wait {
    fn new(queued: Option<u64>) -> Self {
        Self { since: Instant::now(), queued, longest_round: Duration::ZERO, replies: 0 }
    }
}

fn claim(trainer: &Trainer, step: usize) -> Claim {
    Claim { run_id: trainer.run_id.clone().unwrap_or_default(), step, finished: false }
}

fn cut_off(error: ApiError) -> TrainError {
    match error {
        ApiError::Interrupted => BackendError::Interrupted.into(),
        other => TrainError::Starved(other.to_string()),
    }
}
