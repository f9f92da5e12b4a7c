use std::sync::{Barrier, Mutex};

use clotho_core::{Message, Role, StopReason};

use super::*;

/// Repeats each prompt, a byte to a token, and refuses an empty one.
struct Echo {
    forks: bool,
}

impl Policy for Echo {
    fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
        let reply = |(index, request): (usize, &ReplyRequest)| match request.messages[0].content.as_str() {
            "" => Err(PolicyError::Prompt { index, reason: "nothing to repeat".into() }),
            "down" => Err(BackendError::Failed("the server is down".into()).into()),
            text if text.len() > request.max_tokens => Ok(Reply::new(text, StopReason::Length)),
            text => Ok(Reply::new(text, StopReason::Stop)),
        };
        requests.iter().enumerate().map(reply).collect()
    }

    fn fork(&self) -> Option<Box<dyn Policy + Send>> {
        self.forks.then(|| Box::new(Self { forks: true }) as _)
    }
}

/// A reply names its own reward. Two that say `wait` are scored only if both are under way.
struct Trusting(Barrier);

impl Environment for Trusting {
    fn name(&self) -> &str {
        "trusting"
    }

    fn training(&self) -> &[Item] {
        &[]
    }

    fn held_out(&self) -> &[Item] {
        &[]
    }

    fn reward(&self, _: &Item, episode: &Episode, _: &Workspace<'_>) -> Result<Grade, RewardError> {
        if episode.text() == "wait" {
            self.0.wait();
        }
        episode.text().parse::<f32>().map(Grade::from).map_err(|_| RewardError("no number".into()))
    }
}

/// The same whether the policy is batched or forked.
fn run(prompts: &[&str]) -> Result<Vec<Rollout>, String> {
    let item = |(at, prompt): (usize, &&str)| {
        Item::new(vec![Message::new(Role::User, *prompt)], "", format!("data.jsonl:{}", at + 1))
    };
    let items: Vec<_> = prompts.iter().enumerate().map(item).collect();
    let attempts: Vec<_> = items.iter().map(|item| Attempt { item, seed: 0 }).collect();
    let [batched, forked] = [false, true].map(|forks| {
        let limits = Limits { concurrency: 2, ..Limits::new(4, 0.0) };
        roll_out(&mut Echo { forks }, &Trusting(Barrier::new(2)), &attempts, limits)
            .map_err(|it| it.to_string())
    });
    assert_eq!(batched, forked);
    batched
}

#[test]
fn success_is_full_reward_without_being_cut_off() {
    let rollouts = run(&["1", "0.5", "1.000"]).unwrap();
    let seen: Vec<_> = rollouts.iter().map(|it| (it.reward(), it.is_truncated(), it.is_success())).collect();
    assert_eq!(seen, [(Some(1.0), false, true), (Some(0.5), false, false), (Some(1.0), true, false)]);
}

#[test]
fn a_failed_or_infinite_reward_is_an_error_and_no_success() {
    let failed = |rollout: &Rollout| rollout.grade.is_err() && !rollout.is_success();
    assert_eq!(run(&["NaN", "inf", "?"]).unwrap().iter().filter(|rollout| failed(rollout)).count(), 3);
}

#[test]
fn a_refused_prompt_is_named_by_its_origin_and_spares_the_others() {
    let grades = Vec::from_iter(run(&["1", "", "0"]).unwrap().into_iter().map(|rollout| rollout.grade));
    assert_eq!(
        grades,
        [Ok(1.0.into()), Err(RewardError("data.jsonl:2: nothing to repeat".into())), Ok(0.0.into())]
    );
}

#[test]
fn a_policy_that_fails_ends_them_all() {
    assert_eq!(run(&["1", "down", "1"]), Err("the server is down".into()));
}

#[test]
fn sampling_goes_on_while_a_rollout_is_away() {
    let rewards = Vec::from_iter(run(&["wait", "1", "0", "1", "wait"]).unwrap().iter().map(Rollout::reward));
    assert_eq!(rewards, [None, Some(1.0), Some(0.0), Some(1.0), None]);
}

#[test]
fn a_stream_takes_groups_only_as_room_appears_and_finishes_each_once() {
    for forks in [false, true] {
        let finished = Mutex::new(Vec::new());
        let groups = (0..20).map(|number| {
            assert!(number - finished.lock().unwrap().len() <= 3, "group {number} was taken too early");
            let item = Item::new(vec![Message::new(Role::User, number.to_string())], "", "");
            Group { number, item, seeds: vec![1, 2] }
        });
        let limits = Limits { concurrency: 3, ..Limits::new(4, 0.0) };
        let finish = |group: &Group, rollouts: Vec<Rollout>| {
            let rewards = Vec::from_iter(rollouts.iter().map(Rollout::reward));
            finished.lock().unwrap().push((group.number, rewards));
        };
        stream(&mut Echo { forks }, &Trusting(Barrier::new(2)), groups, limits, finish).unwrap();
        let mut finished = finished.into_inner().unwrap();
        finished.sort_by_key(|(number, _)| *number);
        assert_eq!(finished, Vec::from_iter((0..20).map(|number| (number, vec![Some(number as f32); 2]))));
    }
}
