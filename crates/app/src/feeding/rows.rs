//! From a group on the wire to rows that can be trained on.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use clotho_core::{Datum, Rng, TokenId};
use clotho_remote::atropos::{Group, Posted};
use clotho_train::Row;
use serde_json::{Map, Value};

pub(super) struct Reader {
    pub vocab: usize,
    /// The most tokens in a sequence.
    pub longest: usize,
    pub temperatures: Temperatures,
    pub is_on_tinker: bool,
}

/// A row must be scored at the temperature that it was sampled at, which few environments say. So that of
/// each prompt is noted if it is not the usual one, in a file too, for the batches that a resume takes again.
pub(super) struct Temperatures {
    usual: f32,
    others: HashMap<u64, f32>,
    file: File,
}

impl Reader {
    /// Also returns how many rows were too long. They keep their place in the baseline, since dropping the
    /// group for them would favour short replies.
    pub fn read(&self, json: &str) -> Result<(Vec<Row>, usize), String> {
        // `run-api` checks no shapes.
        let posted = Posted::read(json.as_bytes(), &str::to_owned).map_err(|problem| problem.to_string())?;
        let group: Group = serde_json::from_str(&posted.json).map_err(|error| error.to_string())?;
        let rows = (0..group.tokens.len()).map(|nth| self.row(&group, nth)).collect::<Result<_, _>>()?;
        Ok((rows, group.tokens.iter().filter(|tokens| tokens.len() > self.longest).count()))
    }

    fn row(&self, group: &Group, nth: usize) -> Result<Row, String> {
        let (tokens, reward, own) = (&group.tokens[nth], group.scores[nth], row_of(&group.overrides, nth));
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= self.vocab) {
            return Err(format!(
                "the model has no token {id}; give the environment the tokenizer of --model"
            ));
        }
        let is_muted =
            own.and_then(|own| own.get("set_advantage_to_zero")).is_some_and(|it| it == true || it == 1);
        let trained = (1..tokens.len()).filter(|&at| group.masks[nth][at] != Group::UNTRAINED.0);
        let targets = Vec::from_iter(trained.filter(|_| !is_muted && tokens.len() <= self.longest));
        let at_targets = |row: &Vec<f32>| Vec::from_iter(targets.iter().map(|&at| row[at]));
        // The mark of an untrained position, at a trained one, means that the log-probs are unknown.
        let sampled = row_of(&group.inference_logprobs, nth).map(at_targets);
        let sampled = sampled.filter(|logprobs| logprobs.iter().all(|&it| it < Group::UNTRAINED.1));
        let advantages = match row_of(&group.distill_token_ids, nth).zip(row_of(&group.distill_logprobs, nth))
        {
            Some(teacher) => Some(distilled(teacher, tokens, &targets, sampled.as_deref())?),
            None => row_of(&group.advantages, nth).map(at_targets),
        };
        if !sampled.iter().chain(&advantages).flatten().chain([&reward]).all(|number| number.is_finite()) {
            return Err("it has a number too large to train with".into());
        }
        let said =
            [own, group.generation_params.as_ref(), group.group_overrides.as_ref()].into_iter().flatten();
        let said = said.filter_map(|keys: &Map<String, Value>| keys.get("temperature")?.as_f64()).next();
        let temperature = match said {
            Some(..1e-3) => 1.0,
            Some(said) => said as f32,
            None => self.temperatures.of(&tokens[..targets.first().copied().unwrap_or(0)]),
        };
        if self.is_on_tinker && temperature != 1.0 {
            return Err(format!(
                "it was sampled at {temperature}, and a Tinker server scores tokens only at temperature 1"
            ));
        }
        Ok(Row { datum: Datum { tokens: tokens.clone(), targets, temperature }, reward, sampled, advantages })
    }
}

fn row_of<T>(rows: &Option<Vec<T>>, nth: usize) -> Option<&T> {
    rows.as_ref()?.get(nth)
}

/// On-policy distillation: each token's advantage is the teacher's log-prob of it, less the sampler's.
fn distilled(
    (ids, logprobs): (&Vec<Vec<TokenId>>, &Vec<Vec<f32>>),
    tokens: &[TokenId],
    targets: &[usize],
    sampled: Option<&[f32]>,
) -> Result<Vec<f32>, String> {
    let advantage = |(nth, &at): (usize, &usize)| {
        let place = ids.get(at)?.iter().position(|&id| id == tokens[at])?;
        Some(logprobs.get(at)?.get(place)? - sampled?[nth])
    };
    let lacking = "distillation needs `inference_logprobs`, and the teacher's log-prob of each trained token";
    targets.iter().enumerate().map(advantage).collect::<Option<_>>().ok_or_else(|| lacking.into())
}

impl Temperatures {
    pub fn open(path: &Path, usual: f32) -> io::Result<Self> {
        let file = File::options().create(true).read(true).append(true).open(path)?;
        // A kill may have torn the last line, which then does not parse.
        let others =
            io::read_to_string(&file)?.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        Ok(Self { usual, others, file })
    }

    pub fn note(&mut self, prompt: &[TokenId], temperature: f32) -> io::Result<()> {
        if self.of(prompt) == temperature {
            return Ok(());
        }
        self.others.insert(key(prompt), temperature);
        self.file.write_all(format!("\n[{},{temperature}]", key(prompt)).as_bytes())
    }

    fn of(&self, prompt: &[TokenId]) -> f32 {
        self.others.get(&key(prompt)).copied().unwrap_or(self.usual)
    }
}

fn key(prompt: &[TokenId]) -> u64 {
    Rng::at(&Vec::from_iter(prompt.iter().map(|&id| u64::from(id)))).next_u64()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reader(dir: &Path) -> Reader {
        Reader {
            vocab: 9,
            longest: 4,
            is_on_tinker: false,
            temperatures: Temperatures::open(&dir.join("t"), 1.0).unwrap(),
        }
    }

    fn read(reader: &Reader, more: Value) -> Result<Vec<Row>, String> {
        let mut group = json!({
            "tokens": [[5, 6, 7, 8], [4, 6, 7]], "masks": [[5, -100, 7, 8], [-100, 6, -100]], "scores": [1, 0],
            "inference_logprobs": [[1, 1, -0.5, -0.25], [1, 1, 1]], "advantages": [], "overrides": [],
        });
        more.as_object().unwrap().iter().for_each(|(key, value)| group[key] = value.clone());
        reader.read(&group.to_string()).map(|(rows, _)| rows)
    }

    #[test]
    fn masks_decide_what_is_trained_and_log_probs_may_be_missing() {
        let dir = tempfile::tempdir().unwrap();
        let rows = read(&reader(dir.path()), json!({ "advantages": [[0, 0, 2, 3], [0, 4, 0]] })).unwrap();
        assert_eq!((&rows[0].datum.targets, &rows[1].datum.targets), (&vec![2, 3], &vec![1]));
        assert_eq!((&rows[0].sampled, &rows[1].sampled), (&Some(vec![-0.5, -0.25]), &None));
        assert_eq!((&rows[0].advantages, &rows[1].advantages), (&Some(vec![2.0, 3.0]), &Some(vec![4.0])));
    }

    #[test]
    fn a_row_that_is_too_long_or_zeroed_keeps_only_its_reward() {
        let dir = tempfile::tempdir().unwrap();
        let short = Reader { longest: 3, ..reader(dir.path()) };
        let rows = read(&short, json!({ "overrides": [{}, { "set_advantage_to_zero": true }] })).unwrap();
        assert!(rows.iter().map(|row| (row.reward, row.datum.targets.len())).eq([(1.0, 0), (0.0, 0)]));
    }

    #[test]
    fn the_temperature_is_the_stated_one_or_else_the_one_that_was_asked_for_even_after_a_resume() {
        let dir = tempfile::tempdir().unwrap();
        reader(dir.path()).temperatures.note(&[5, 6], 0.6).unwrap();
        let of = |more| {
            Vec::from_iter(read(&reader(dir.path()), more).unwrap().iter().map(|row| row.datum.temperature))
        };
        assert_eq!(of(json!({})), [0.6, 1.0]);
        let stated =
            json!({ "overrides": [{}, { "temperature": 0 }], "generation_params": { "temperature": 0.5 } });
        assert_eq!(of(stated), [0.5, 1.0]);
    }

    #[test]
    fn a_teacher_gives_advantages_and_a_group_that_cannot_be_used_says_why() {
        let dir = tempfile::tempdir().unwrap();
        let (reader, zeroed) = (reader(dir.path()), json!([{}, { "set_advantage_to_zero": true }]));
        let ids = json!([[[], [], [1, 7], [8]], []]);
        let mut taught =
            json!({ "distill_token_ids": ids, "distill_logprobs": [[[], [], [0, -1], [0]], []] });
        assert!(read(&reader, taught.clone()).unwrap_err().contains("distillation needs"));
        taught["overrides"] = zeroed;
        assert_eq!(read(&reader, taught).unwrap()[0].advantages, Some(vec![-0.5, 0.25]));
        assert!(
            read(&reader, json!({ "tokens": [[5, 6, 7, 9], [4, 6, 7]] })).unwrap_err().contains("no token 9")
        );
        assert!(read(&reader, json!({ "scores": [1] })).unwrap_err().contains("1 entries for 2"));
    }
}
