//! A trial by a person, who chooses between two replies in the page without knowing whose is whose.

use std::slice;

use clotho_chat::answer_text;
use clotho_core::{Message, Role};
use clotho_envs::Rollout;
use clotho_store::BlindPair;

use super::exam::{Exam, Marks, Scorer};
use super::stored::Prompt;
use super::trial::Trial;
use crate::corpus::task_key;
use crate::{App, Result};

/// Pairs that are put up at once. Another round follows if they settle nothing.
const ROUND: usize = 40;

impl App {
    /// The pairs that wait for a choice in the page.
    pub fn choices_due(&self) -> Result<usize> {
        self.existing_archive()?.map_or(Ok(0), |mut archive| archive.blind_pairs_due())
    }
}

impl Trial<'_> {
    /// The next round, of prompts that have not been put up yet.
    pub fn next_round(&self, prompts: &[Prompt], offered: &[BlindPair]) -> Result<Exam> {
        let fresh =
            prompts.iter().filter(|prompt| offered.iter().all(|pair| !prompt.kin.contains(&pair.turn)));
        let most = ROUND.min(self.rules.items.get().saturating_sub(offered.len()));
        let exam = |prompts: &[Prompt]| {
            self.app.exam_of(prompts, (&Scorer::Blind, most), &self.rules, &self.models())
        };
        match exam(&Vec::from_iter(fresh.cloned())) {
            // Only prompts that do not fit are left, and the choices that were made still count.
            Err(error) if error.is_input() && !offered.is_empty() => exam(&[]),
            round => round,
        }
    }

    /// Equal replies are a tie that nobody need look at.
    pub fn offer(&self, name: &str, exam: &Exam) -> Result<()> {
        let [before, after] = self.sit(exam)?;
        let said =
            |rollout: &Rollout| rollout.episode.work().iter().find(|it| it.role == Role::Assistant).cloned();
        let pairs =
            exam.items().iter().zip(before.iter().zip(&after)).filter_map(|(item, (before, after))| {
                let replies: [Message; 2] = [said(before)?, said(after)?];
                let choice = (answer_text(&replies[0]) == answer_text(&replies[1])).then_some(0);
                Some(BlindPair { turn: exam.turn(item)?, replies, choice })
            });
        self.app.archive()?.offer_blind(name, pairs.collect())
    }

    /// The chosen reply scores 1 and the other 0. In a tie, each scores a half.
    pub fn count(&self, prompts: &[Prompt], pairs: &[BlindPair]) -> Marks {
        let rows = pairs.iter().filter_map(|BlindPair { turn, replies, choice }| {
            let item = &prompts.iter().find(|prompt| prompt.kin.contains(turn))?.item;
            let after = f64::midpoint(1.0, f64::from((*choice)?));
            let said = replies.each_ref().map(slice::from_ref);
            let replies = self.app.replies(item, Some(*turn), said, [1.0 - after, after]);
            Some((task_key(&item.prompt).into(), replies))
        });
        Marks { rows: rows.collect(), ..Marks::default() }
    }
}
