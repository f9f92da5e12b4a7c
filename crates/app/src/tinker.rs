//! `--backend tinker`: the hosted service, or any other server of its API.

use std::path::Path;
use std::sync::Arc;

use clotho_core::{BackendError, Interrupt};
use clotho_remote::tinker::wire::{self, ALPHA, Lora};
use clotho_remote::tinker::{self, HOSTED, Session, Spec, Stub, Tinker, TinkerError};
use clotho_train::TrainError;

use crate::course::Plan;
use crate::models::Located;
use crate::runs::Run;
use crate::settings::{BackendKind, Settings};
use crate::training::Setup;
use crate::{App, AppError, Event, Result};

/// From one checkpoint, before a run gives up.
const MOST_RELOADS: usize = 3;

impl App {
    /// The API takes no uploads, so an adapter that was made elsewhere runs on this machine.
    pub(crate) fn runs_on_tinker(&self, model: &Located, backend: BackendKind) -> Result<bool> {
        match (backend, &model.adapter) {
            (BackendKind::Local, _) => Ok(false),
            (BackendKind::Tinker, Some((dir, _))) if Stub::read(dir)?.is_none() => {
                let name = dir.file_name().unwrap_or_default().to_string_lossy();
                self.tell(Event::Notice(&format!(
                    "`{name}` was not trained on a Tinker server, so it runs here"
                )));
                Ok(false)
            }
            (BackendKind::Tinker, _) => Ok(true),
        }
    }

    pub(crate) fn open_tinker(
        &self,
        model: &Located,
        settings: &Settings,
        interrupt: Interrupt,
    ) -> Result<Tinker> {
        let stub = model.adapter.as_ref().map(|(dir, _)| Stub::read(dir)).transpose()?.flatten();
        let fresh = Lora {
            rank: settings.rank,
            seed: Some(settings.seed),
            train_unembed: settings.train_unembed,
            ..Lora::default()
        };
        let (lora, start) = stub.map_or((fresh, None), |stub| (stub.lora, Some(stub.path)));
        let (base, session) = (model.base.name.clone(), self.tinker_session(interrupt)?);
        session.check_offers(&base)?;
        self.tell(Event::Notice(&format!("Running {base} at {}", session.origin())));
        Ok(Tinker::new(session, Spec { base, revision: model.base.revision.clone(), lora, start }))
    }

    /// Writes the checkpoint at a `tinker://` path into an existing folder, as PEFT saves an adapter.
    pub(crate) fn download_checkpoint(&self, path: &wire::Path, dir: &Path) -> Result<()> {
        let session = self.tinker_session(self.interrupt.clone())?;
        self.tell(Event::Notice(&format!("Downloading {path} from {}", session.origin())));
        Ok(session.download(path, dir)?)
    }

    /// Where it is not known whether a step was applied, `work` starts again from the last checkpoint.
    pub(crate) fn reloading<T>(
        &self,
        run: &mut Run,
        setup: &mut Setup,
        work: impl Fn(&mut Run, &mut Setup) -> Result<T>,
    ) -> Result<T> {
        let mut reloaded = Vec::new();
        loop {
            let why = match work(run, setup) {
                Err(AppError::Train(TrainError::Backend(BackendError::Lost(why)))) => why,
                outcome => return outcome,
            };
            let checkpoint = run.checkpoint()?;
            let step = checkpoint.as_ref().map_or(0, |(_, progress)| progress.step);
            if reloaded.ends_with(&[step; MOST_RELOADS]) {
                return Err(AppError::Failed(why));
            }
            reloaded.push(step);
            self.warn(format!("{why}. So that no step counts twice, the run goes back to step {step}"));
            let settings = &run.record.settings;
            setup.backend = self.open_backend(&setup.model, settings, setup.course.work(settings))?;
            checkpoint.iter().try_for_each(|(dir, _)| setup.backend.load_state(dir))?;
        }
    }

    fn tinker_session(&self, interrupt: Interrupt) -> Result<Arc<Session>> {
        let [key, url] =
            ["TINKER_API_KEY", "TINKER_BASE_URL"].map(|name| Some(self.key(name)?.trim().to_owned()));
        if key.is_none() && url.is_none() {
            return Err(AppError::Input(
                "set TINKER_API_KEY for the hosted service, or TINKER_BASE_URL for a server of your own, in the \
                 environment or in $CLOTHO_HOME/.env"
                    .into(),
            ));
        }
        let (base_url, observer) = (url.unwrap_or_else(|| HOSTED.into()), Arc::clone(&self.observer));
        let warn = Arc::new(move |text: &str| observer(Event::Warning(text)));
        Ok(Session::open(tinker::Settings { base_url, key, interrupt, warn })?)
    }
}

/// Refuses a run that its backend cannot carry out as it is asked.
pub(crate) fn check_run(plan: Plan<'_>, settings: &Settings, model: &Located) -> Result<()> {
    let parent = model.adapter.as_ref().map(|(dir, _)| Stub::read(dir)).transpose()?;
    let why = match (settings.backend, plan) {
        (BackendKind::Local, _) => return Ok(()),
        (_, Plan::Ppo { .. }) => {
            "PPO needs a value head, which the Tinker API lacks. Use `train grpo`, which takes the same --reward, \
             or --backend local"
                .into()
        }
        (_, Plan::Grpo { .. } | Plan::Fed(_)) if settings.temperature != 1.0 => {
            "a Tinker server scores tokens at temperature 1, so rollouts must be drawn at 1; drop --temperature".into()
        }
        _ if matches!(parent, Some(None)) => format!(
            "`{}` was not trained on a Tinker server, and the API takes no uploads. Start from its base model, or \
             use --backend local",
            settings.model
        ),
        _ if settings.alpha != f64::from(ALPHA) => format!("a Tinker server's alpha is always {ALPHA}; drop --alpha"),
        _ => return Ok(()),
    };
    Err(AppError::Input(why))
}

impl From<TinkerError> for AppError {
    fn from(error: TinkerError) -> Self {
        match error {
            TinkerError::Input(why) | TinkerError::Refused { message: why, .. } => Self::Input(why),
            TinkerError::Lost(why) | TinkerError::Failed(why) => Self::Failed(why),
            TinkerError::Interrupted => BackendError::Interrupted.into(),
        }
    }
}
