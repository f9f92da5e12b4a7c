//! `improve --watch`. Every attempt draws on the gate's error budget, so it waits for ratings to gather.

use std::time::{Duration, Instant};

use clotho_core::BackendError;
use clotho_train::TrainError;

use super::ledger::{self, Ledger};
use super::{Improvement, Request, method};
use crate::task::count;
use crate::{App, AppError, Event, Result};

impl App {
    /// Takes turns until it is interrupted, and hands each that decided something to `report`.
    pub fn watch(&self, request: &Request, mut report: impl FnMut(Improvement)) -> Result<()> {
        let options = request.options(self)?;
        let every = Duration::try_from_secs_f64(options.every).ok().filter(|every| !every.is_zero());
        let every = every.ok_or_else(|| {
            AppError::Input(format!("--every is {}; it must be above 0 seconds, such as 10", options.every))
        })?;
        let _alone = ledger::lock(&self.home)?;
        let mut watch = Watch { app: self, request: request.clone(), min_new: options.min_new, tried: None };
        let mut said = String::new();
        while !self.interrupt.is_raised() {
            match watch.look() {
                Ok(Look::Turned(improvement)) => {
                    said.clear();
                    report(*improvement);
                }
                Ok(Look::Waiting(what)) if what != said => {
                    self.tell(Event::Notice(&format!("Waiting for {what}. Ctrl-C stops watching.")));
                    said = what;
                }
                Ok(Look::Waiting(_)) => {}
                Err(error) if is_interruption(&error) => break,
                Err(error) => return Err(error),
            }
            let since = Instant::now();
            while since.elapsed() < every && !self.interrupt.is_raised() {
                std::thread::sleep(every.min(Duration::from_millis(100)));
            }
        }
        Ok(())
    }
}

struct Watch<'a> {
    app: &'a App,
    request: Request,
    min_new: usize,
    /// The gate's evidence at the last turn: held-out corrections, and whether blind choices were due.
    tried: Option<(usize, bool)>,
}

enum Look {
    Turned(Box<Improvement>),
    Waiting(String),
}

impl Watch<'_> {
    fn look(&mut self) -> Result<Look> {
        let Self { app, min_new, .. } = *self;
        let quiet = app.apart(app.interrupt.clone(), std::sync::Arc::new(|_| ()));
        let (stock, ledger) = (quiet.stock()?, Ledger::read(&app.home)?);
        // A new candidate would cut short the choices that someone is making.
        if app.open_choices()?.is_some() && app.choices_due()? > 0 && !self.request.again {
            return Ok(Look::Waiting("blind choices in the page's Compare view".into()));
        }
        let is_unchanged = ledger.as_ref().is_some_and(|ledger| ledger.digest == stock.digest);
        let new = method::size(&stock).abs_diff(ledger.map_or(0, |ledger| ledger.size));
        let evidence = (stock.held_out_corrections, app.open_choices()?.is_some());
        let is_due = match is_unchanged {
            true => self.tried != Some(evidence),
            false => new >= min_new || evidence.1,
        };
        if !method::has_lesson(&stock) {
            return Ok(Look::Waiting("a good reply, a correction or a choice to learn from".into()));
        } else if !is_due && !self.request.again {
            return Ok(Look::Waiting(count(min_new.saturating_sub(new).max(1), "more rating")));
        }
        let improvement = app.take_turn(&self.request)?;
        (self.request.again, self.tried) = (false, Some((stock.held_out_corrections, false)));
        Ok(Look::Turned(improvement.into()))
    }
}

fn is_interruption(error: &AppError) -> bool {
    match error {
        AppError::Run { cause, .. } => is_interruption(cause),
        other => matches!(other, AppError::Train(TrainError::Backend(BackendError::Interrupted))),
    }
}
