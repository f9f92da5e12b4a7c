//! Held-out prompts and a scorer, which two models sit in turn.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use clotho_chat::{ChatPolicy, answer_text};
use clotho_core::{Message, Role, TurnId};
use clotho_envs::{
    Environment, Item, Loaded, PromptKey, Purpose, Rated, RewardModel, RewardName, Rollout, Rule,
};
use clotho_train::gate::{Findings, Tally, earned};

use super::settings::Rules;
use super::stored::{Known, Prompt, Quiz};
use super::{Comparison, Replies, fewest};
use crate::adapters::trained_on;
use crate::corpus::{task_key, trim};
use crate::models::{Located, Work};
use crate::settings::Settings;
use crate::task::{Items, Task, count};
use crate::{App, AppError, Event, Result};

/// Of the largest gains, and as many of the smallest, to show.
const SHOWN: usize = 3;

/// How the store's prompts are scored.
#[derive(Clone)]
pub(super) enum Scorer {
    Rule(Rule),
    RewardModel(String),
    Judge,
    Corrections,
    /// As `Corrections`, with replies that were rated good too.
    Answers,
    Blind,
}

pub(super) struct Exam {
    pub scorer: String,
    pub settings: Settings,
    /// Absent if there is no prompt to ask.
    task: Option<Task>,
    /// The store's turns, by the origins of their items.
    turns: HashMap<String, TurnId>,
    trained_on: usize,
    /// Prompts that `items` left no room for.
    pub spare: usize,
}

/// The two scores of each prompt that has both.
#[derive(Default)]
pub(super) struct Marks {
    pub rows: Vec<(String, Replies)>,
    pub unscored: usize,
    /// Those where only the candidate's score failed, as if it had lost them outright.
    pub doubts: Vec<[f64; 2]>,
}

/// Admits each task once, unless a model was trained on it, up to a limit.
struct Door {
    trained: HashSet<PromptKey>,
    seen: HashSet<PromptKey>,
    room: usize,
    trained_on: usize,
    spare: usize,
}

impl Scorer {
    pub fn choose(rules: &Rules, prompts: &[Prompt]) -> Self {
        let corrected = prompts.iter().filter(|prompt| prompt.known == Known::Corrected).count();
        match &rules.reward {
            Some(RewardName::Rule(rule)) => Self::Rule(*rule),
            Some(RewardName::Model(name)) => Self::RewardModel(name.clone()),
            None if rules.judge => Self::Judge,
            None if rules.blind || corrected == 0 => Self::Blind,
            // A few corrections must not stand in the way of choices that could settle it.
            None if corrected < fewest() && prompts.len() >= fewest() => Self::Blind,
            None => Self::Corrections,
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Rule(rule) => format!("the rule `{rule}`"),
            Self::RewardModel(name) => format!("the reward model `{name}`"),
            Self::Judge => "the judge".into(),
            Self::Corrections => "held-out corrections".into(),
            Self::Answers => "closeness to corrections and approved replies".into(),
            Self::Blind => "blind choices".into(),
        }
    }

    pub fn can_score(&self, prompt: &Prompt) -> bool {
        match self {
            Self::Corrections => prompt.known == Known::Corrected,
            Self::Rule(_) | Self::Answers => prompt.known != Known::Nothing,
            Self::RewardModel(_) | Self::Judge | Self::Blind => true,
        }
    }
}

impl App {
    /// `models` begin with the candidate.
    pub(super) fn exam_on(&self, env: &str, rules: &Rules, models: &[&Located]) -> Result<Exam> {
        let settings = rules.settings(self, Some(env))?;
        let items = self.load_items(env, &settings, Purpose::Evaluate)?;
        let mut task = self.fit_all(items, models, &settings)?;
        let mut door = Door::new(rules.items.get(), models)?;
        task.retain_held_out(|item| door.admits(item));
        let scorer = settings.reward.clone().map_or(env.into(), |it| format!("{env} ({})", String::from(it)));
        let task = Some(task).filter(|task| !task.held_out().is_empty());
        Ok(Exam {
            scorer,
            settings,
            task,
            turns: HashMap::new(),
            trained_on: door.trained_on,
            spare: door.spare,
        })
    }

    pub(super) fn exam_of(
        &self,
        prompts: &[Prompt],
        (scorer, most): (&Scorer, usize),
        rules: &Rules,
        models: &[&Located],
    ) -> Result<Exam> {
        let (mut settings, mut door) = (rules.settings(self, None)?, Door::new(most, models)?);
        settings.trim |= models[0].origin()?.is_some_and(|origin| origin.config.trim);
        let prompts =
            Vec::from_iter(prompts.iter().filter(|it| scorer.can_score(it) && door.admits(&it.item)));
        let turns = prompts.iter().map(|prompt| (prompt.item.origin.clone(), prompt.turn)).collect();
        let mut items = Vec::from_iter(prompts.iter().map(|prompt| prompt.item.clone()));
        if settings.trim {
            self.trim_items(&mut items, models[0], &settings);
        }
        let (grader, reward_models): (Option<Arc<dyn RewardModel>>, _) = match scorer {
            Scorer::RewardModel(name) => (Some(self.reward_model(name, &settings)?), vec![name.clone()]),
            Scorer::Judge => (Some(Arc::new(self.jury(&settings)?)), Vec::new()),
            _ => (None, Vec::new()),
        };
        let is_empty = items.is_empty();
        let quiz =
            Box::new(Quiz { items, rule: if let Scorer::Rule(rule) = scorer { Some(*rule) } else { None } });
        let env: Box<dyn Environment> = match grader {
            Some(model) => Box::new(Rated { items: quiz, model }),
            None => quiz,
        };
        let items = Items { loaded: Loaded { env, skipped: Vec::new(), overlap: 0 }, reward_models };
        let task = (!is_empty).then(|| self.fit_all(items, models, &settings)).transpose()?;
        Ok(Exam {
            scorer: scorer.name(),
            settings,
            task,
            turns,
            trained_on: door.trained_on,
            spare: door.spare,
        })
    }

    fn trim_items(&self, items: &mut [Item], model: &Located, settings: &Settings) {
        let mut trimmed = 0;
        for item in items {
            if let Some(cut) = trim(model, settings, &item.prompt, item.tools.as_ref(), settings.max_tokens) {
                trimmed += usize::from((&cut.0, &cut.1) != (&item.prompt, &item.tools));
                (item.prompt, item.tools) = cut;
            }
        }
        if trimmed > 0 {
            self.tell(Event::Notice(&format!("--trim fitted {}", count(trimmed, "held-out prompt"))));
        }
    }

    /// Keeps the items that every model can take.
    fn fit_all(&self, items: Items, models: &[&Located], settings: &Settings) -> Result<Task> {
        let teachers = models[0].origin()?.map(|it| it.learned_from.reward_models).unwrap_or_default();
        for name in &items.reward_models {
            let run_id = self.adapter(name)?.origin.map(|origin| origin.run_id);
            if teachers.iter().any(|teacher| Some(&teacher.run_id) == run_id.as_ref()) {
                return Err(AppError::Input(format!(
                    "the candidate was trained to please `{name}`, so that reward model cannot be its judge; \
                     choose another scorer, or none to use held-out corrections or blind choices"
                )));
            }
        }
        let mut task = self.fit_items(items, models[0], settings, Purpose::Evaluate)?;
        for model in models.iter().filter(|model| model.base != models[0].base) {
            let (longest, skipped) = (task.longest, task.skipped);
            let loaded = Loaded { env: Box::new(task), skipped: Vec::new(), overlap: 0 };
            task = self.fit_items(
                Items { loaded, reward_models: Vec::new() },
                model,
                settings,
                Purpose::Evaluate,
            )?;
            (task.longest, task.skipped) = (task.longest.max(longest), task.skipped + skipped);
        }
        Ok(task)
    }

    /// A rollout for each of the exam's items.
    pub(super) fn sit(&self, exam: &Exam, model: &Located) -> Result<Vec<Rollout>> {
        let Exam { task: Some(task), settings, .. } = exam else { return Ok(Vec::new()) };
        let name = model.adapter.as_ref().and_then(|(dir, _)| dir.file_name()?.to_str());
        let (name, prompts) = (name.unwrap_or(&model.base.name), task.held_out().len());
        self.tell(Event::Notice(&format!(
            "Asking `{name}` {}, for {}",
            count(prompts, "held-out prompt"),
            exam.scorer
        )));
        let longest = task.longest.min(model.config.context);
        let mut backend =
            self.open_backend(model, settings, Work { longest, shared: 0, sequences: prompts, trained: 0 })?;
        let policy = &mut ChatPolicy::new(&model.chat, backend.as_mut());
        let (score, rollouts) = self.roll_held_out(policy, task, settings.limits(0.0, longest), settings)?;
        self.warn_if_cut_off(&score, settings);
        Ok(rollouts)
    }

    /// Rewards outside 0 to 1 are brought into it, as the interval needs.
    pub(super) fn mark(&self, exam: &Exam, [before, after]: [&[Rollout]; 2]) -> Marks {
        let (mut marks, mut clamped) = (Marks::default(), 0);
        for (item, (before, after)) in exam.items().iter().zip(before.iter().zip(after)) {
            // On the store, the token limit is ours and not the task's, so it must not sink the live model.
            let rival =
                if exam.turn(item).is_some() { before.reward().map(f64::from) } else { earned(before) };
            let Some(scores) = rival.zip(earned(after)).map(<[f64; 2]>::from) else {
                marks.doubts.extend(rival.map(|score| [score.clamp(0.0, 1.0), 0.0]));
                marks.unscored += 1;
                continue;
            };
            clamped += scores.iter().filter(|score| !(0.0..=1.0).contains(*score)).count();
            let said = [before, after].map(|rollout| rollout.episode.work());
            let replies = self.replies(item, exam.turn(item), said, scores.map(|it| it.clamp(0.0, 1.0)));
            marks.rows.push((PromptKey::of(&item.prompt).with_files(&item.files).into(), replies));
        }
        if clamped > 0 {
            self.warn(format!(
                "{} of {} lay outside 0 to 1, and were clamped",
                count(clamped, "score"),
                exam.scorer
            ));
        }
        marks
    }

    pub(super) fn replies(
        &self,
        item: &Item,
        turn: Option<TurnId>,
        said: [&[Message]; 2],
        scores: [f64; 2],
    ) -> Replies {
        let [before, after] = said.map(|work| {
            let own = work.iter().filter(|message| message.role == Role::Assistant);
            self.redacted(&Vec::from_iter(own.map(answer_text)).join("\n"))
        });
        Replies {
            turn,
            prompt: self.redacted(item.prompt.last().map_or("", |message| &message.content)),
            answer: self.redacted(&item.answer),
            before,
            after,
            before_score: scores[0],
            after_score: scores[1],
        }
    }
}

impl Exam {
    pub fn task(&self) -> Option<&Task> {
        self.task.as_ref()
    }

    pub fn items(&self) -> &[Item] {
        self.task.as_ref().map_or(&[], Task::held_out)
    }

    pub fn turn(&self, item: &Item) -> Option<TurnId> {
        self.turns.get(&item.origin).copied()
    }

    pub fn compare(&self, marks: &Marks, alpha: f64) -> Comparison {
        Comparison {
            scorer: self.scorer.clone(),
            tally: Tally::of(&marks.pairs(), alpha),
            unscored: marks.unscored,
            trained_on: self.trained_on,
            skipped: self.task.as_ref().map_or(0, |task| task.skipped),
        }
    }
}

impl Marks {
    pub fn pairs(&self) -> Vec<[f64; 2]> {
        self.rows.iter().map(|(_, it)| [it.before_score, it.after_score]).collect()
    }

    pub fn findings(&self) -> Findings {
        self.rows.iter().map(|(name, replies)| (name.clone(), gain(replies))).collect()
    }

    /// The largest gains and the smallest, so that the picture is not a flattering one.
    pub fn extremes(self) -> Vec<Replies> {
        let mut all = Vec::from_iter(self.rows.into_iter().map(|(_, replies)| replies));
        all.sort_by(|a, b| gain(b).total_cmp(&gain(a)));
        all.drain(all.len().min(SHOWN)..all.len().saturating_sub(SHOWN).max(all.len().min(SHOWN)));
        all
    }
}

impl Door {
    fn new(room: usize, models: &[&Located]) -> Result<Self> {
        let mut trained = HashSet::new();
        for (dir, _) in models.iter().flat_map(|model| &model.adapter) {
            trained.extend(trained_on(dir)?);
        }
        Ok(Self { trained, seen: HashSet::new(), room, trained_on: 0, spare: 0 })
    }

    fn admits(&mut self, item: &Item) -> bool {
        if !self.seen.insert(PromptKey::of(&item.prompt).with_files(&item.files)) {
            return false;
        }
        let (is_known, is_full) =
            (self.trained.contains(&task_key(&item.prompt).with_files(&item.files)), self.room == 0);
        self.trained_on += usize::from(is_known);
        self.spare += usize::from(is_full && !is_known);
        self.room -= usize::from(!is_full && !is_known);
        !is_full && !is_known
    }
}

fn gain(replies: &Replies) -> f64 {
    replies.after_score - replies.before_score
}
