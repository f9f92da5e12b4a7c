//! From the entries under `rewards:` to one grade.

use std::collections::{BTreeMap, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use super::Spec;
use super::panel::{Panel, Unjudged, keywords};
use super::rewards::{Entry, Kind, Work, answer};
use crate::profile::Profile;
use crate::{EnvError, Episode, Grade, Item, RewardError, RewardModel, Rollout, Services, Workspace};

/// Follows the name of a judge's reward, in the part that says whether keywords stood in.
const FALLBACK: &str = "_fallback";

pub(super) struct Scoring {
    pub entries: Vec<Entry>,
    max_reward: Option<f32>,
    success_at: f32,
    folder: PathBuf,
    panel: Option<Panel>,
    models: HashMap<String, Arc<dyn RewardModel>>,
}

type Parts = Result<Vec<(String, f32)>, RewardError>;

impl Scoring {
    pub fn open(
        spec: &mut Spec,
        folder: PathBuf,
        profile: &Profile,
        services: &dyn Services,
    ) -> Result<Self, EnvError> {
        let (mut entries, mut uses) = (std::mem::take(&mut spec.rewards), BTreeMap::<String, usize>::new());
        if !entries.iter().any(|entry| entry.weight > 0.0) {
            let example = "`rewards: [{contains: \"{{ answer }}\"}]`";
            return Err(profile.fault(format!("it needs a reward with a weight above 0, such as {example}")));
        }
        for entry in &mut entries {
            if let nth @ 2.. = *uses.entry(entry.name.clone()).and_modify(|uses| *uses += 1).or_insert(1) {
                entry.name += &format!("_{nth}");
            }
        }
        entries.sort_by_key(Entry::lays_files);
        let mut judged =
            entries.iter().filter(|it| matches!(it.kind, Kind::Judge(_) | Kind::Rank(_))).peekable();
        let policy = judged.peek().is_some().then(|| services.judge(&spec.judge)).transpose()?.flatten();
        for Entry { name, .. } in judged.clone().filter(|_| policy.is_none()) {
            let cure = "name a `model` under `judge:`, here or in config.yaml";
            if judged.clone().any(|entry| entry.fallback().is_none()) {
                return Err(profile.fault(format!("its rewards need a judge; {cure}")));
            }
            services.warn(&format!(
                "with no judge, `{name}` counts keywords, as rewards/{name}{FALLBACK} shows; {cure}"
            ));
        }
        let mut models = HashMap::new();
        for entry in &entries {
            if let Kind::Model(name) = &entry.kind {
                models.insert(name.clone(), services.reward_model(name)?);
            }
        }
        let (max_reward, success_at) = (spec.max_reward, spec.success_at.unwrap_or(1.0));
        Ok(Self {
            entries,
            max_reward,
            success_at,
            folder,
            panel: policy.map(|it| Panel(Mutex::new(it))),
            models,
        })
    }

    /// Of the entries that need the sandbox still standing, or nothing at all.
    pub fn grade(
        &self,
        item: &Item,
        episode: &Episode,
        workspace: &Workspace<'_>,
    ) -> Result<Grade, RewardError> {
        let (work, mut parts) = (Work { item, episode, workspace, folder: &self.folder }, Vec::new());
        for entry in &self.entries {
            let score = if episode.is_still_thinking() { Ok(Some(0.0)) } else { entry.score(&work) };
            parts.extend(
                score.map_err(|error| failure(entry, item, error))?.map(|it| (entry.name.clone(), it)),
            );
        }
        Ok(self.total(parts))
    }

    /// Adds those that a model scores.
    pub fn review(&self, items: &[&Item], rollouts: &mut [Rollout]) {
        for entry in self
            .entries
            .iter()
            .filter(|it| matches!(it.kind, Kind::Model(_) | Kind::Judge(_) | Kind::Rank(_)))
        {
            let is_open =
                |at: &usize| rollouts[*at].grade.is_ok() && !rollouts[*at].episode.is_still_thinking();
            let open = Vec::from_iter((0..rollouts.len()).filter(is_open));
            let found =
                self.ask(entry, &Vec::from_iter(open.iter().map(|&at| (items[at], &rollouts[at].episode))));
            for (at, found) in open.into_iter().zip(found) {
                let earlier =
                    rollouts[at].grade.as_ref().map(|grade| grade.parts.clone()).unwrap_or_default();
                let found = found.map_err(|error| failure(entry, items[at], error));
                rollouts[at].grade = found.map(|parts| self.total([earlier, parts].concat()));
            }
        }
    }

    fn ask(&self, entry: &Entry, work: &[(&Item, &Episode)]) -> Vec<Parts> {
        let part = |score| (entry.name.clone(), score);
        let (rubric, is_ranked) = match &entry.kind {
            Kind::Model(name) => {
                let scores = self.models[name].rate(&Vec::from_iter(work.iter().map(|it| it.1)));
                return scores.into_iter().map(|score| Ok(vec![part(score?)])).collect();
            }
            Kind::Judge(rubric) => (rubric, false),
            Kind::Rank(rubric) => (rubric, true),
            _ => return Vec::new(),
        };
        let groups = Vec::from_iter(work.chunk_by(|a, b| is_ranked && std::ptr::eq(a.0, b.0)));
        let case = |group: &&[(&Item, &'_ Episode)]| rubric.fill(&group[0].0.fields).unwrap_or_default();
        let cases =
            Vec::from_iter(groups.iter().map(|group| (case(group), group.iter().map(|it| it.1).collect())));
        let graded = match &self.panel {
            Some(panel) => panel.grade(&cases),
            None => cases.iter().map(|_| Err(Unjudged::Unreadable("there is no judge".into()))).collect(),
        };
        let marked = |score, fell_back: bool| {
            let mark = entry.fallback().map(|_| (format!("{}{FALLBACK}", entry.name), f32::from(fell_back)));
            Ok(Vec::from_iter([part(score)].into_iter().chain(mark)))
        };
        let each = groups.iter().zip(&graded).flat_map(|(group, graded)| {
            group.iter().enumerate().map(move |(nth, (item, episode))| match (graded, entry.fallback()) {
                (Ok(scores), _) => marked(scores[nth], false),
                (Err(Unjudged::Unreadable(_)), Some(wanted)) => {
                    marked(keywords(&wanted.fill(&item.fields)?, answer(episode)), true)
                }
                (Err(Unjudged::Unreadable(why) | Unjudged::Failed(why)), _) => Err(RewardError(why.clone())),
            })
        });
        each.collect()
    }

    fn total(&self, parts: Vec<(String, f32)>) -> Grade {
        let score =
            |entry: &Entry| parts.iter().find(|(name, _)| *name == entry.name).map_or(0.0, |part| part.1);
        let sum: f32 = self.entries.iter().map(|entry| entry.weight * score(entry)).sum();
        let total = match self.max_reward {
            Some(most) if sum.is_finite() => sum.min(most),
            _ => sum / self.entries.iter().map(|entry| entry.weight.max(0.0)).sum::<f32>(),
        };
        // Weights that add up to 1 on paper may fall just short.
        Grade { total, success: total >= self.success_at - 1e-6, parts }
    }
}

fn failure(entry: &Entry, item: &Item, error: RewardError) -> RewardError {
    RewardError(format!("the reward `{}` failed on {}: {error}", entry.name, item.origin))
}
