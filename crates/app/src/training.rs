//! `train` and `run resume`. Everything that can be refused is, before a run's folder exists; from
//! then on, every way of ending is written into it.

use clotho_core::{Backend, BackendError, Datum, Redactor, Weights};
use clotho_engine::AdapterConfig;
use clotho_envs::catalogue;
use clotho_train::{Ending, Journal, Metrics, Objective, Progress, Score, TrainError};
use serde::Serialize;

use crate::course::{Course, Plan};
use crate::feeding::Supply;
use crate::models::{Located, Opened};
use crate::runs::{Record, Run};
use crate::settings::Settings;
use crate::tracking::Tracker;
use crate::{App, AppError, Event, Example, Overrides, Result, RunDetail, Status};

/// How far kernel paths may differ, in nats, on the log-probs of a model's signature.
const SIGNATURE_TOLERANCE: f32 = 0.2;
/// Beyond this KL divergence between the sampler and the trainer, updates are noticeably biased.
const SAMPLER_KL_WARNING: f64 = 0.01;

#[derive(Clone, Debug, Serialize)]
pub struct Trained {
    #[serde(flatten)]
    pub detail: RunDetail,
    /// Empty if the starting model was scored before a resume.
    pub examples_before: Vec<Example>,
    pub examples_after: Vec<Example>,
}

/// What a run trains, and on what.
pub(crate) struct Setup {
    pub model: Located,
    pub course: Course,
    pub signature: Vec<f32>,
    pub backend: Opened,
}

/// What to train by, and on.
#[derive(Clone, Copy)]
pub enum Assignment<'a> {
    /// Without `env`, the groups come from a trajectory API.
    Grpo { env: Option<&'a str>, supply: &'a Supply },
    /// Without `env`, the prompts are those of the file that `data` names, or else the store's.
    Ppo { env: Option<&'a str> },
    /// On the ratings in the store, or on the file that `data` names.
    Offline(Objective),
}

impl App {
    pub fn train(&self, assignment: Assignment<'_>, overrides: &Overrides) -> Result<Trained> {
        self.with_plan(assignment, overrides, |plan, settings| {
            let mut record = Record::planned(plan, self.without_secrets(&settings))?;
            let setup = self.begin(&mut record, plan, &settings, overrides)?;
            let mut run = Run::create(&self.home, &setup.course.name(), record)?;
            let _heeding = run.heed(self.interrupt.clone());
            self.carry_out(&mut run, setup)
        })
    }

    /// Continues from the last checkpoint: by default, of the newest run that was stopped.
    /// `overrides` should change only how the machine is used.
    pub fn resume(&self, run_id: Option<&str>, overrides: &Overrides) -> Result<Trained> {
        let mut run = self.claim_stopped(run_id, overrides)?;
        if run.record.status == Status::Completed {
            self.warn("that run is complete, so there is nothing to resume");
            let (examples_before, examples_after) = Default::default();
            return Ok(Trained { detail: run.detail(&self.home)?, examples_before, examples_after });
        }
        let _heeding = run.heed(self.interrupt.clone());
        self.take_up(&mut run)
    }

    /// Works out the settings, and refuses those that will not do.
    pub(crate) fn with_plan<T>(
        &self,
        assignment: Assignment<'_>,
        overrides: &Overrides,
        then: impl FnOnce(Plan<'_>, Settings) -> Result<T>,
    ) -> Result<T> {
        let then = |plan: Plan<'_>, settings: Settings| match &settings.name {
            Some(name) if self.home.adapters().join(name).exists() => Err(AppError::Input(format!(
                "an adapter called `{name}` already exists; choose another --name"
            ))),
            _ => then(plan, settings),
        };
        match assignment {
            Assignment::Grpo { env, supply } => {
                let file = env.map(|env| catalogue::atropos_file(env, self.home.root()));
                let (Some(env), Some(None)) = (env, &file) else {
                    let (feed, settings) = self.recipe(file.flatten(), supply, overrides)?;
                    return then(Plan::Fed(&feed), settings);
                };
                if *supply != Supply::default() {
                    return Err(AppError::Input(format!(
                        "--host, --port, --idle-timeout, --ignore-top-p and --openai.x are for --api and for \
                         atroposlib files, and `{env}` is neither"
                    )));
                }
                then(Plan::Grpo { env }, self.settings(env, overrides)?.in_whole_groups()?)
            }
            Assignment::Ppo { env } => {
                let mut settings = self.ppo_settings(env, overrides)?.in_whole_groups()?;
                let file = settings.data.take_if(|_| env.is_none()).map(|file| file.display().to_string());
                then(Plan::Ppo { env: env.or(file.as_deref()), until: None }, settings)
            }
            Assignment::Offline(objective) => {
                then(Plan::Offline { objective, as_of: None }, self.offline_settings(overrides)?)
            }
        }
    }

    /// As a run's record keeps them.
    pub(crate) fn without_secrets(&self, settings: &Settings) -> Settings {
        let env = self.redacted_json(&settings.env.clone().into()).as_object().cloned().unwrap_or_default();
        Settings { env, ..settings.clone() }
    }

    pub(crate) fn claim_stopped(&self, run_id: Option<&str>, overrides: &Overrides) -> Result<Run> {
        let runs = if run_id.is_none() { self.runs()? } else { Vec::new() };
        let stopped = runs.iter().find(|run| matches!(run.status, Status::Interrupted | Status::Crashed));
        let mut run = Run::claim(self.find_run(run_id.or(stopped.map(|run| run.run_id.as_str())))?)?;
        let settings = run.record.settings.clone().with(overrides.flags.clone(), None)?;
        if run.record.status != Status::Completed {
            refuse_placeholders(&settings)?;
        }
        if settings.backend != run.record.settings.backend {
            return Err(AppError::Input("a run goes on where its checkpoint is; drop --backend".into()));
        }
        run.record.settings = settings;
        Ok(run)
    }

    /// Carries out a run that has its folder, from wherever it has come to.
    pub(crate) fn take_up(&self, run: &mut Run) -> Result<Trained> {
        let record = run.record.clone();
        let setup = match record.signature[..] {
            [] => self.begin(&mut run.record, record.plan(), &record.settings, &Overrides::default())?,
            _ => self.restore(run)?,
        };
        self.carry_out(run, setup)
    }

    fn begin(
        &self,
        record: &mut Record,
        plan: Plan<'_>,
        settings: &Settings,
        overrides: &Overrides,
    ) -> Result<Setup> {
        let setup = self.set_up(plan, settings, || match plan {
            // A reward model may start from another.
            Plan::Offline { objective: Objective::Reward, .. } => self.locate_any(&settings.model),
            _ => self.locate(&settings.model),
        })?;
        if let Some((_, parent)) = &setup.model.adapter {
            self.inherit_shape(&mut record.settings, parent, overrides)?;
        }
        record.begin(&setup).map(|()| setup)
    }

    /// Refuses if anything has changed under the run.
    fn restore(&self, run: &Run) -> Result<Setup> {
        let (record, settings) = (&run.record, &run.record.settings);
        let mut setup = self.set_up(record.plan(), settings, || {
            self.locate_any_exactly(&record.base(), record.parent.as_deref())
        })?;
        if setup.course.fingerprint() != record.fingerprint {
            return Err(AppError::Input(format!(
                "the items of {} have changed since this run began; restore them, or start a new run",
                record.env
            )));
        }
        let mut teachers = setup.course.lineage().reward_models.iter();
        if let Some(teacher) = teachers.find(|it| !record.lineage.reward_models.contains(it)) {
            return Err(AppError::Input(format!(
                "the reward model `{}` has been replaced since this run began; start a new run",
                teacher.name
            )));
        }
        if setup.signature.iter().zip(&record.signature).any(|(a, b)| (a - b).abs() > SIGNATURE_TOLERANCE) {
            return Err(AppError::Input(format!(
                "the model `{}` has changed since this run began; restore it, or start a new run",
                settings.model
            )));
        }
        if let Some((dir, _)) = run.checkpoint()? {
            setup.backend.load_state(&dir).map_err(|_| {
                AppError::Input(format!(
                    "the checkpoint {} is damaged. Delete that folder and resume to start the run again, or \
                     name it as --model in a new run if its adapter is whole",
                    dir.display()
                ))
            })?;
        }
        Ok(setup)
    }

    fn set_up(
        &self,
        plan: Plan<'_>,
        settings: &Settings,
        locate: impl FnOnce() -> Result<Located>,
    ) -> Result<Setup> {
        let (course, model) = self.course(plan, settings, locate)?;
        let mut backend = self.open_backend(&model, settings, course.work(settings))?;
        let signature = signature(backend.as_mut(), &model, &settings.model)?;
        Ok(Setup { model, course, signature, backend })
    }

    /// Training goes on with the parent's own matrices, so its rank and alpha stand.
    fn inherit_shape(
        &self,
        settings: &mut Settings,
        parent: &AdapterConfig,
        overrides: &Overrides,
    ) -> Result<()> {
        let (model, defaults) = (&settings.model, Settings::default());
        for (key, asked, default, fixed) in [
            ("rank", settings.rank as f64, defaults.rank as f64, parent.rank as f64),
            ("alpha", settings.alpha, defaults.alpha, parent.alpha.into()),
        ] {
            let differs = asked as f32 != fixed as f32;
            if differs && overrides.flags.get(key).is_some_and(|flag| !flag.is_null()) {
                return Err(AppError::Input(format!(
                    "`{model}` has {key} {fixed}, which cannot change; drop --{key}"
                )));
            } else if differs && asked != default {
                self.warn(format!(
                    "`{model}` has {key} {fixed}, which is used in place of the configured {asked}"
                ));
            }
        }
        (settings.rank, settings.alpha) = (parent.rank, parent.alpha.into());
        Ok(())
    }

    fn carry_out(&self, run: &mut Run, mut setup: Setup) -> Result<Trained> {
        run.update(|record| (record.status, record.error) = (Status::Running, None))?;
        run.rewind()?;
        let tracker = self.track(&run.detail(&self.home)?);
        let outcome =
            self.reloading(run, &mut setup, |run, setup| self.train_and_score(run, setup, tracker.as_ref()));
        let noted = self.note_ending(run, outcome.as_ref().map(drop));
        let detail = run.detail(&self.home);
        if let (Some(tracker), Ok(detail)) = (tracker, &detail) {
            self.stop_tracking(tracker, &detail.run);
        }
        match outcome {
            Ok([examples_before, examples_after]) => {
                noted?;
                Ok(Trained { detail: detail?, examples_before, examples_after })
            }
            Err(cause) => Err(explain(run, cause)),
        }
    }

    pub(crate) fn note_ending(&self, run: &mut Run, outcome: Result<(), &AppError>) -> Result<()> {
        let (status, error) = match outcome {
            Ok(()) => (Status::Completed, None),
            // Each part has its own error for having been stopped.
            Err(_) if self.interrupt.is_raised() => (Status::Interrupted, None),
            Err(error) => (Status::Failed, Some(self.redacted(&error.to_string()))),
        };
        run.update(|record| (record.status, record.error) = (status, error))
    }

    fn train_and_score(
        &self,
        run: &mut Run,
        Setup { model, course, backend, .. }: &mut Setup,
        tracker: Option<&Tracker>,
    ) -> Result<[Vec<Example>; 2]> {
        let settings = run.record.settings.clone();
        let backend: &mut dyn Backend = backend.as_mut();
        let score = |backend: &mut dyn Backend| self.score_course(backend, &model.chat, course, &settings);
        let (progress, history) = run.rewind()?;
        let mut examples = [Vec::new(), Vec::new()];
        if run.record.before.is_none()
            && let Some((before, shown)) = score(backend)?
        {
            examples[0] = shown;
            run.update(|record| record.before = Some(before))?;
        }

        course.feeder().map(|feeder| feeder.begin(self, run, model, progress.step)).transpose()?;
        self.tell(Event::Training { run_id: &run.record.run_id, steps: settings.steps, history: &history });
        let method = course.method(&model.chat, &settings);
        let schedule = settings.schedule(self.interrupt.clone());
        match clotho_train::train(
            backend,
            method.as_ref(),
            &schedule,
            progress,
            &mut Reporting { app: self, run, score: &score, tracker, warned: false, told_unscored: false },
        )? {
            Ending::Interrupted => return Err(BackendError::Interrupted.into()),
            Ending::Plateau(why) => self.warn(format!("learning stopped short of mastery: {why}")),
            ending => run.record.mastered = ending == Ending::Mastered,
        }

        course.feeder().inspect(|feeder| feeder.end());

        if let Some((after, shown)) = score(backend)? {
            examples[1] = shown;
            self.warn_if_cut_off(&after, &settings);
            run.record.after = Some(after);
        }
        run.record.adapter = self.publish_adapter(run, course, backend)?;
        Ok(examples)
    }
}

/// For a run that is to be carried out from its record alone.
pub(crate) fn refuse_placeholders(settings: &Settings) -> Result<()> {
    match settings.env.iter().find(|(_, value)| value.to_string().contains(Redactor::PLACEHOLDER)) {
        Some((key, _)) => Err(AppError::Input(format!(
            "`env.{key}` holds a secret, which is never saved, so such a run cannot be detached or resumed. Have the \
             environment read it from a variable"
        ))),
        None => Ok(()),
    }
}

/// The starting model's log-probs of its first few token ids. Any tokens would do.
fn signature(backend: &mut dyn Backend, model: &Located, name: &str) -> Result<Vec<f32>> {
    let count = model.config.vocab.min(model.config.context).min(16) as u32;
    match backend.score(&[Datum::new(&[0], 1..count, 1.0)], Weights::Start) {
        Err(BackendError::NotFinite(_)) => Err(AppError::Input(format!(
            "`{name}` answers with NaN, so its weights are damaged; download or copy it again"
        ))),
        scored => Ok(scored?.concat()),
    }
}

/// Adds what a run that ended early has left, and how to go on from there.
fn explain(run: &Run, cause: AppError) -> AppError {
    let run_id = run.record.run_id.clone();
    let hopeless =
        matches!(cause, AppError::Train(TrainError::NothingToLearn(_) | TrainError::Diverged { .. }));
    let next = match (run.checkpoint().ok().flatten(), hopeless) {
        (Some((dir, progress)), true) => {
            format!(
                "The last good checkpoint, of step {}, is kept: use it with --model {}",
                progress.step,
                dir.display()
            )
        }
        (None, true) => format!("Run {run_id} has no checkpoint, and made no adapter"),
        // An environment may fall silent because there is nothing left to learn.
        (Some((dir, progress)), false) if matches!(cause, AppError::Train(TrainError::Starved(_))) => {
            format!(
                "Continue from step {} with `clotho run resume {run_id}`, or use its checkpoint with --model {}",
                progress.step,
                dir.display()
            )
        }
        (Some((_, progress)), false) => {
            format!("Continue from step {} with `clotho run resume {run_id}`", progress.step)
        }
        (None, false) => format!("Start it again with `clotho run resume {run_id}`"),
    };
    AppError::Run { run_id, cause: Box::new(cause), next }
}

type Scorer<'a> = dyn Fn(&mut dyn Backend) -> Result<Option<(Score, Vec<Example>)>> + 'a;

/// Writes the loop's doings into the run, and tells the observer.
struct Reporting<'a> {
    app: &'a App,
    run: &'a mut Run,
    score: &'a Scorer<'a>,
    tracker: Option<&'a Tracker>,
    warned: bool,
    told_unscored: bool,
}

impl Journal for Reporting<'_> {
    /// Once, since it is likely to be the same each time. The metrics count them all.
    fn unscored(&mut self, why: &str) {
        if !std::mem::replace(&mut self.told_unscored, true) {
            self.app.warn(format!("a rollout could not be scored, and is left out: {why}"));
        }
    }

    /// A score that fails costs the run nothing but that score.
    fn measure(&mut self, backend: &mut dyn Backend, metrics: &mut Metrics) -> Result<(), TrainError> {
        if self.run.record.settings.eval_every.is_none_or(|every| metrics.step % every != 0) {
            return Ok(());
        }
        match (self.score)(backend) {
            Ok(scored) => {
                let figures =
                    scored.iter().flat_map(|(it, _)| [("success", it.success), ("reward", it.reward)]);
                metrics.others.extend(figures.map(|(name, figure)| (format!("eval/{name}"), figure)));
            }
            Err(AppError::Train(error @ TrainError::Backend(_))) => return Err(error),
            Err(error) => self.app.warn(format!("step {} has no held-out score: {error}", metrics.step)),
        }
        Ok(())
    }

    fn record(&mut self, metrics: &Metrics) -> Result<(), TrainError> {
        self.run.append(metrics).map_err(|error| TrainError::Journal(error.into()))?;
        self.app.tell(Event::Stepped(metrics));
        self.tracker.iter().for_each(|tracker| tracker.step(metrics));
        let should_agree = !self.warned && self.run.record.settings.max_staleness == 0;
        if let Some(kl) = metrics.sampler_kl.filter(|&kl| kl > SAMPLER_KL_WARNING && should_agree) {
            self.warned = true;
            self.app
                .warn(format!("the sampler and the trainer disagree (KL {kl:.3}), so updates are biased"));
        }
        Ok(())
    }

    fn checkpoint(&mut self, backend: &dyn Backend, progress: &Progress) -> Result<(), TrainError> {
        self.run.save_checkpoint(backend, progress).map_err(|error| match error {
            AppError::Train(error) => error,
            other => TrainError::Journal(other.into()),
        })
    }
}
