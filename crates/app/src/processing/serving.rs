//! `env serve`: an environment's groups, sent to a trajectory API for as long as its trainer wants them.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clotho_core::{BackendError, Rng, TurnId};
use clotho_envs::{Attempt, Environment, Limits, Purpose, Rollout, roll_out};
use clotho_remote::ServerType;
use clotho_remote::atropos::{Admission, Applicant, Client, Standing};
use clotho_train::{Score, TrainError, check_scored, draws};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::groups::Scribe;
use super::job::{Job, Usual};
use super::pace::Pace;
use super::{Request, Tally};
use crate::feeding::{API_URL, DEFAULT_API};
use crate::player::{Player, Seat};
use crate::{App, AppError, Event, Result};

const POLL: Duration = Duration::from_millis(100);
/// Well within the time after which an API takes an environment for gone.
const HEARTBEAT: Duration = Duration::from_secs(5);

#[derive(Debug, Default, Serialize)]
pub struct Sent {
    /// As the API knows it.
    pub name: String,
    /// The trainer's, when this stopped.
    pub step: usize,
    #[serde(flatten)]
    pub tally: Tally,
    /// Each with the step that it was made at.
    pub evaluations: Vec<(usize, Score)>,
}

/// The keys of the config that only this command reads.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Terms {
    rollout_server_url: Option<String>,
    wandb_name: Option<String>,
    inference_weight: Option<f64>,
    min_batch_allocation: Option<f64>,
    max_batches_offpolicy: Option<usize>,
    steps_per_eval: usize,
    total_steps: Option<usize>,
    worker_timeout: Option<f64>,
}

struct Sender<'a> {
    app: &'a App,
    job: &'a Job,
    terms: Terms,
    client: &'a Client,
    scribe: Scribe,
    player: Player,
    patience: Duration,
    has_sampled: bool,
    sent: Sent,
}

#[derive(PartialEq)]
enum Parting {
    Finished,
    /// Its batches and its steps may be others, so the environment joins anew.
    Replaced,
}

/// What the API has said of its trainer.
struct Place {
    admission: Admission,
    batch_size: usize,
    /// A sequence must be shorter than this.
    max_length: usize,
}

impl App {
    /// Ctrl-C is an orderly end.
    pub fn serve_environment(&self, request: &Request, api: Option<&str>) -> Result<Sent> {
        // Every trainer of Atropos answers as SGLang does.
        let usual = Usual { least_tokens: None, server_type: Some(ServerType::Sglang) };
        let job = self.job_with(request, Purpose::Train { evaluate: false }, usual)?;
        let terms: Terms = job.profile.read()?;
        let url = api.map(str::to_owned).or_else(|| self.key(API_URL)).or(terms.rollout_server_url.clone());
        let patience =
            Duration::try_from_secs_f64(terms.worker_timeout.unwrap_or(600.0)).unwrap_or(Duration::MAX);
        let client = self.api_client(url.as_deref().unwrap_or(DEFAULT_API), patience)?;
        let purpose = Purpose::Train { evaluate: terms.steps_per_eval > 0 };
        let seat = Seat {
            remote: job.remote.as_ref(),
            tag: "serve",
            purpose,
            temperature: job.settings.temperature,
        };
        let (scribe, player) =
            (Scribe::open(self, &job)?, self.seat(self.job_items(&job, purpose)?, &job.settings, seat)?);
        let mut sender = Sender {
            app: self,
            job: &job,
            terms,
            client: &client,
            scribe,
            player,
            patience,
            has_sampled: false,
            sent: Sent::default(),
        };
        match sender.run() {
            Err(_) if self.interrupt.is_raised() => Ok(sender.sent),
            outcome => outcome.map(|()| sender.sent),
        }
    }
}

impl Sender<'_> {
    fn run(&mut self) -> Result<()> {
        while self.serve_trainer()? == Parting::Replaced {
            self.app.tell(Event::Notice("Another run has taken the trainer's place"));
        }
        Ok(())
    }

    fn serve_trainer(&mut self) -> Result<Parting> {
        let (place, client) = (self.join()?, self.client);
        let (env_id, (alive, ended)) = (place.admission.env_id, mpsc::channel::<()>());
        let outcome = std::thread::scope(|scope| {
            let _alive = alive;
            // A round of rollouts may take many minutes.
            scope.spawn(move || {
                while ended.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
                    client.greet(env_id);
                }
            });
            self.feed(&place)
        });
        _ = client.disconnect(env_id);
        outcome
    }

    fn join(&mut self) -> Result<Place> {
        let ((_, task, _), settings) = (self.player.parts(), &self.job.settings);
        let applicant = Applicant {
            max_token_length: settings.max_tokens as i64,
            desired_name: self.terms.wandb_name.clone().unwrap_or(task.name().into()),
            weight: self.terms.inference_weight.unwrap_or(1.0),
            group_size: settings.group_size,
            min_batch_allocation: self.terms.min_batch_allocation,
        };
        self.sent.tally.skipped = task.skipped;
        let origin = self.client.origin();
        self.app.tell(Event::Notice(&format!("Waiting for a trainer at {origin}")));
        let admission = loop {
            match self.client.enrol(&applicant)? {
                Some(admission) => break admission,
                None => std::thread::sleep(2 * POLL),
            }
        };
        let info = self.client.info(self.patience)?;
        let batch_size = info.batch_size.max(0) as usize;
        if !batch_size.is_multiple_of(applicant.group_size) {
            _ = self.client.disconnect(admission.env_id);
            return Err(AppError::Input(format!(
                "the trainer's batch of {batch_size} sequences does not divide into groups of {}; change --env.group_size",
                applicant.group_size
            )));
        }
        self.sent.name = admission.wandb_name.clone();
        self.app.tell(Event::Notice(&format!("Sending groups as {}", self.sent.name)));
        let max_length =
            usize::try_from(info.max_token_len).ok().filter(|&limit| limit > 2).unwrap_or(usize::MAX);
        Ok(Place { admission, batch_size, max_length })
    }

    fn feed(&mut self, place: &Place) -> Result<Parting> {
        let Admission { env_id, num_steps, .. } = place.admission;
        let Standing { current_step: starting_step, run_id, .. } = self.client.standing(env_id)?;
        let (size, ahead) = (self.job.settings.group_size, self.terms.max_batches_offpolicy.unwrap_or(3));
        let last =
            self.terms.total_steps.into_iter().chain(usize::try_from(num_steps)).min().unwrap_or(usize::MAX);
        let mut pace = Pace::new(place.batch_size / size, ahead, self.terms.min_batch_allocation);
        let (mut drawn, mut failing) = (starting_step * place.batch_size / size, None);
        self.sent.step = starting_step;
        loop {
            let standing = self.client.standing(env_id)?;
            if standing.run_id != run_id {
                return Ok(Parting::Replaced);
            }
            let (earlier, step) = (
                std::mem::replace(&mut self.sent.step, standing.current_step.min(last)),
                standing.current_step,
            );
            if step >= last {
                return Ok(Parting::Finished);
            }
            let (every, wanted) = (self.terms.steps_per_eval, pace.wanted(&standing, Instant::now()));
            let round = match wanted {
                _ if every > 0 && step / every > earlier / every => self.evaluate(step).map(|()| 0),
                0 => {
                    std::thread::sleep(POLL);
                    Ok(0)
                }
                _ => self.round(place, drawn..drawn + wanted, step).inspect(|_| drawn += wanted),
            };
            match round {
                Ok(groups) => {
                    pace.spend(groups);
                    failing = failing.filter(|_| wanted == 0);
                }
                // A policy that has answered before is most likely a trainer that is being resumed.
                Err(AppError::Train(TrainError::Backend(BackendError::Failed(error))))
                    if self.has_sampled
                        && failing.is_none_or(|since: Instant| since.elapsed() < self.patience) =>
                {
                    if failing.is_none() && self.client.standing(env_id)?.current_step < last {
                        self.app.warn(format!("{error}. Trying again"));
                    }
                    failing.get_or_insert_with(Instant::now);
                    std::thread::sleep(POLL);
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Rolls out these draws of items, and returns how many groups it sent.
    fn round(&mut self, place: &Place, range: std::ops::Range<usize>, version: usize) -> Result<usize> {
        let (settings, env_id) = (&self.job.settings, place.admission.env_id);
        let (mut policy, task, limits) = self.player.parts();
        let items = draws(task.training(), range.start, (!settings.no_shuffle).then_some(settings.seed))
            .take(range.len());
        let attempts = Vec::from_iter(items.flat_map(|(draw, item)| {
            let seed = move |sample| Rng::at(&[settings.seed, env_id as u64, draw as u64, sample]).next_u64();
            (0..settings.group_size as u64).map(move |sample| Attempt { item, seed: seed(sample) })
        }));
        let limits = Limits { max_length: limits.max_length.min(place.max_length - 1), ..limits };
        let rollouts = roll_out(policy.as_mut(), task, &attempts, limits)?;
        drop(policy);
        self.has_sampled = true;
        let sent = rollouts
            .chunks(settings.group_size)
            .map(|group| self.send(place, group, version))
            .sum::<Result<_>>()?;
        self.app.tell(Event::Counting { label: "Groups", done: self.sent.tally.groups, total: None });
        check_scored(&rollouts, settings.max_unscored)?;
        Ok(sent)
    }

    /// Returns how many groups the API got of it.
    fn send(&mut self, place: &Place, group: &[Rollout], version: usize) -> Result<usize> {
        let Some(scored) = self.app.sift(group, self.job, &mut self.sent.tally) else { return Ok(0) };
        let mut parts = self.scribe.parts(&scored, group.len(), place.max_length)?;
        for part in &mut parts {
            part["env_id"] = place.admission.env_id.into();
            part["group_id"] = TurnId::fresh().to_string().into();
            part["policy_version"] = version.into();
            part["generation_params"] = json!({ "temperature": self.job.settings.temperature });
            self.client.post(part)?;
        }
        if let Some(part) = parts.first() {
            self.sent.tally.add(&scored, part["retokenized"] == true);
        }
        Ok(parts.len())
    }

    fn evaluate(&mut self, step: usize) -> Result<()> {
        let ((mut policy, task, limits), settings) = (self.player.parts(), &self.job.settings);
        let limits = Limits { temperature: settings.eval_temperature as f32, ..limits };
        let (score, _) = self.app.try_held_out(policy.as_mut(), task, limits, settings)?;
        self.sent.evaluations.push((step, score));
        Ok(())
    }
}
