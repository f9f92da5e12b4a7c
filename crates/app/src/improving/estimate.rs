//! How long training will take: a small part of the data is timed on this machine as it is now, and
//! scaled by the arithmetic in the whole.

use std::fmt;
use std::time::Instant;

use clotho_core::{Adam, Datum, Rng};
use clotho_engine::Config;
use clotho_train::{Example, Method, Offline, Progress};
use serde::Serialize;

use super::{Plan, Request};
use crate::course::{self, Course};
use crate::{App, AppError, Census, Event, Result};

/// The most tokens to time.
const PROBE: usize = 1024;
/// One pass over a few ratings is too few updates to learn from, and many passes learn them by heart.
const ENOUGH_STEPS: usize = 24;
const MOST_EPOCHS: usize = 4;

#[derive(Clone, Debug, Serialize)]
pub struct Estimate {
    #[serde(flatten)]
    pub data: Census,
    /// Absent if `steps` was given.
    pub epochs: Option<usize>,
    pub steps: usize,
    /// Of training alone. The gate's depend on how much the models say.
    pub seconds: f64,
    pub probe_s: f64,
}

impl App {
    /// Also finds whatever training would refuse: rows that do not fit, or too little memory.
    pub(super) fn time(&self, plan: &mut Plan, request: &Request) -> Result<()> {
        let Some(training) = &mut plan.training else { return Ok(()) };
        let mut settings = self.offline_settings(&training.overrides(request, &plan.candidate))?;
        if let Some(file) = &settings.data {
            return Err(AppError::Input(format!(
                "`improve` learns from the store, but the settings name the data {}; remove that line, or \
                 `clotho import` the file",
                file.display()
            )));
        }
        let offline = course::Plan::Offline { objective: training.method, as_of: None };
        let (course, model) = self.course(offline, &settings, || self.locate(&training.start))?;
        let Course::Offline(corpus) = &course else { return Ok(()) };
        let offline = settings.offline(corpus);
        let mut examples = corpus.examples.clone();
        Rng::new(settings.seed).shuffle(&mut examples);
        let batches = examples.chunks(offline.batch_size);

        let layers = self.layers(None, &request.training)?;
        let mut given = layers.iter().flat_map(|(changes, _)| changes).filter(|(_, value)| !value.is_null());
        if !given.any(|(name, _)| name == "epochs" || name == "steps") {
            settings.epochs = Some(ENOUGH_STEPS.div_ceil(batches.len()).min(MOST_EPOCHS));
        }
        let steps = course.steps(&settings);

        let mut backend = self.open_backend(&model, &settings, course.work(&settings))?;
        self.tell(Event::Counting { label: "Timing", done: 0, total: Some(1) });
        let probe = probe(&examples[..examples.len().min(offline.batch_size)]);
        let started = Instant::now();
        Offline { examples: &probe, settings: offline }.teach(backend.as_mut(), &mut Progress::default())?;
        let probe_s = started.elapsed().as_secs_f64();
        backend.step(&Adam::new(settings.lr as f32))?;
        let update_s = started.elapsed().as_secs_f64() - probe_s;

        let work = |batch| work(batch, &model.config);
        let mean = batches.clone().map(work).sum::<f64>() / batches.len() as f64;
        let seconds = steps as f64 * (probe_s * mean / work(&probe) + update_s);
        training.estimate =
            Some(Estimate { data: corpus.census, epochs: settings.epochs, steps, seconds, probe_s });
        Ok(())
    }
}

/// As much of a batch as [`PROBE`] allows, which may be only the end of its first example.
fn probe(batch: &[Example]) -> Vec<Example> {
    let length =
        |example: &Example| example.replies().map(|(it, _)| it.tokens.len()).max().unwrap_or_default();
    let totals = batch.iter().scan(0, |total, example| {
        *total += length(example);
        Some(*total)
    });
    let fitting = totals.take_while(|&total| total <= PROBE).count();
    let shortened = |example: &Example| {
        let excess = length(example).saturating_sub(PROBE);
        let end = |datum: &Datum| {
            // Both replies of a pair lose the same start, unless that would leave one without a target.
            let cut = excess.min(datum.targets.last().map_or(0, |last| last - 1));
            let targets = datum.targets.iter().filter(|&&at| at > cut).map(|at| at - cut).collect();
            Datum { tokens: datum.tokens[cut..].to_vec(), targets, ..*datum }
        };
        Example { good: example.good.as_ref().map(end), bad: example.bad.as_ref().map(end) }
    };
    batch[..fitting.max(1)].iter().map(shortened).collect()
}

/// What the sequences of a batch share, such as a system prompt, is computed once.
fn work(batch: &[Example], config: &Config) -> f64 {
    let mut data = Vec::from_iter(batch.iter().flat_map(Example::replies).map(|(datum, _)| datum));
    data.sort_by_key(|datum| &datum.tokens);
    let earlier = [&[][..]].into_iter().chain(data.iter().map(|datum| datum.tokens.as_slice()));
    let own = earlier.zip(&data).map(|(earlier, datum)| {
        let shared = earlier.iter().zip(&datum.tokens).take_while(|(a, b)| a == b).count();
        config.training_work(shared..datum.tokens.len(), datum.targets.len())
    });
    own.sum()
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = match self.seconds {
            ..100.0 => format!("{:.0} s", self.seconds.max(1.0)),
            ..6000.0 => format!("{:.0} min", self.seconds / 60.0),
            _ => format!("{:.1} h", self.seconds / 3600.0),
        };
        write!(
            f,
            "About {time} to train, from a probe of {:.1} s on this machine; then the gate",
            self.probe_s
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(prompt: usize, good: usize, bad: usize) -> Example {
        let datum = |reply| Some(Datum::new(&vec![1; prompt], vec![2; reply], 1.0));
        Example { good: datum(good), bad: datum(bad) }
    }

    #[test]
    fn a_probe_is_short_however_long_the_data() {
        assert_eq!(probe(&vec![pair(300, 5, 9); 8]), vec![pair(300, 5, 9); 3]);
        assert_eq!(probe(&vec![pair(9000, 4, 24); 8]), [pair(PROBE - 24, 4, 24)]);
        let lopsided = probe(&[pair(10, 3, 5000)]);
        let sizes = lopsided[0].replies().map(|(it, _)| (it.tokens.len(), it.targets.len()));
        assert_eq!(Vec::from_iter(sizes), [(2, 1), (PROBE, PROBE - 1)]);
    }
}
