//! `env process`, `env evaluate` and `env serve`, with the flags and the files of Atropos.

mod evaluating;
mod groups;
mod job;
mod pace;
mod page;
mod serving;

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clotho_core::Rng;
use clotho_envs::{Attempt, Environment, Purpose, Rollout, roll_out};
use clotho_train::{check_scored, failing_if_cut_off};
use serde::Serialize;

pub use self::evaluating::Evaluated;
use self::groups::Scribe;
use self::job::Job;
pub use self::job::Request;
pub(crate) use self::job::section;
pub use self::serving::Sent;
use crate::files::parent;
use crate::player::Seat;
use crate::task::count;
use crate::{App, AppError, Event, Result};

const LARGEST_GROUP: usize = 65_536;

#[derive(Debug, Default, Serialize)]
pub struct Processed {
    pub path: PathBuf,
    pub html: PathBuf,
    #[serde(flatten)]
    pub tally: Tally,
}

#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub groups: usize,
    pub rollouts: usize,
    /// The mean, of the rollouts that were written.
    pub reward: Option<f64>,
    /// Rollouts that could not be scored, and groups left out because their scores were all the same.
    pub unscored: usize,
    pub equal_groups: usize,
    pub retokenized: usize,
    pub skipped: usize,
}

impl App {
    /// Each group is written as soon as it is scored, so that a failure or Ctrl-C keeps what was paid for.
    pub fn process(&self, request: &Request) -> Result<Processed> {
        let purpose = Purpose::Train { evaluate: false };
        let job = self.job(request, purpose)?;
        let scribe = Scribe::open(self, &job)?;
        let seat = Seat {
            remote: job.remote.as_ref(),
            tag: "process",
            purpose,
            temperature: job.settings.temperature,
        };
        let (size, steps) = (job.config.group_size.get(), job.config.total_steps.get());
        if size > LARGEST_GROUP || size.checked_mul(steps).is_none() {
            let cure = format!("keep --env.group_size within {LARGEST_GROUP}, or lower --env.total_steps");
            return Err(AppError::Input(format!("{steps} groups of {size} are too many rollouts; {cure}")));
        }
        let mut player = self.seat(self.job_items(&job, purpose)?, &job.settings, seat)?;
        let (mut policy, task, limits) = player.parts();
        let wanted = job
            .config
            .data_path_to_save_groups
            .clone()
            .unwrap_or(format!("data/{}.jsonl", task.name()).into());

        let (mut done, mut files, at_once) = (Processed::default(), None, limits.concurrency.div_ceil(size));
        done.tally.skipped = task.skipped;
        for first in (0..steps).step_by(at_once) {
            self.tell(Event::Counting { label: "Groups", done: first, total: Some(steps) });
            let attempts =
                Vec::from_iter((first * size..steps.min(first + at_once) * size).map(|nth| Attempt {
                    item: &task.training()[nth / size % task.training().len()],
                    seed: Rng::at(&[job.settings.seed, nth as u64]).next_u64(),
                }));
            let mut write = || {
                let rollouts = roll_out(policy.as_mut(), task, &attempts, limits)?;
                for group in rollouts.chunks(size) {
                    let Some(scored) = self.sift(group, &job, &mut done.tally) else { continue };
                    let line = scribe.group(&scored)?;
                    let [lines, html] = match &mut files {
                        Some(files) => files,
                        none => none.insert(create(&wanted, &mut done)?),
                    };
                    lines
                        .write_all(format!("{}\n", line.json).as_bytes())
                        .map_err(AppError::io(&done.path))?;
                    html.write_all(page::group(done.tally.groups + 1, &line.shown).as_bytes())
                        .map_err(AppError::io(&done.html))?;
                    done.tally.add(&scored, line.is_retokenized);
                }
                Ok(check_scored(&rollouts, job.settings.max_unscored)?)
            };
            write().inspect_err(|_: &AppError| {
                if done.tally.groups > 0 {
                    self.warn(format!(
                        "{} has the {} made so far",
                        done.path.display(),
                        count(done.tally.groups, "group")
                    ));
                }
            })?;
        }
        if done.tally.groups == 0 {
            return Err(AppError::Failed(format!(
                "nothing was written: {} had equal scores, and {} could not be scored. Try \
                 --env.ensure_scores_are_not_same false, or `clotho env check`",
                count(done.tally.equal_groups, "group"),
                count(done.tally.unscored, "rollout"),
            )));
        }
        Ok(done)
    }

    /// The rollouts that have a score, unless the whole group is left out.
    fn sift<'a>(
        &self,
        group: &'a [Rollout],
        job: &Job,
        tally: &mut Tally,
    ) -> Option<Vec<(&'a Rollout, f32)>> {
        if let Some(failure) =
            group.iter().find_map(|it| it.grade.as_ref().err()).filter(|_| tally.unscored == 0)
        {
            self.warn(format!("a rollout is left out of its group: {failure}"));
        }
        let scored = Vec::from_iter(group.iter().filter_map(|it| Some((it, failing_if_cut_off(it)?))));
        tally.unscored += group.len() - scored.len();
        let are_equal = scored.windows(2).all(|pair| pair[0].1 == pair[1].1);
        if scored.is_empty() || are_equal && job.config.ensure_scores_are_not_same {
            tally.equal_groups += usize::from(!scored.is_empty());
            return None;
        }
        Some(scored)
    }
}

impl Tally {
    fn add(&mut self, scored: &[(&Rollout, f32)], is_retokenized: bool) {
        let earlier = self.reward.unwrap_or_default() * self.rollouts as f64;
        (self.groups, self.rollouts) = (self.groups + 1, self.rollouts + scored.len());
        let total = earlier + scored.iter().map(|(_, score)| f64::from(*score)).sum::<f64>();
        self.reward = Some(total / self.rollouts as f64);
        self.retokenized += usize::from(is_retokenized);
    }
}

/// The file of groups and its page. A name that is taken gets `_1`, `_2` and so on.
fn create(wanted: &Path, done: &mut Processed) -> Result<[File; 2]> {
    fs::create_dir_all(parent(wanted)).map_err(AppError::io(wanted))?;
    let (stem, extension) = (wanted.file_stem().unwrap_or_default().to_string_lossy(), wanted.extension());
    let extension = extension.map(|it| format!(".{}", it.to_string_lossy())).unwrap_or_default();
    let private = |path: &Path| File::options().write(true).create_new(true).mode(0o600).open(path);
    let mut nth = 0;
    loop {
        let stem = if nth == 0 { stem.to_string() } else { format!("{stem}_{nth}") };
        let page = if extension == ".html" { ".page.html" } else { ".html" };
        [done.path, done.html] =
            [&extension, page].map(|ending| wanted.with_file_name(format!("{stem}{ending}")));
        let open = || -> io::Result<_> {
            let files = [private(&done.path)?, private(&done.html)?];
            (&files[1]).write_all(page::head().as_bytes()).map(|()| files)
        };
        if !done.path.exists() && !done.html.exists() {
            return open().map_err(AppError::io(&done.path));
        }
        nth += 1;
    }
}
