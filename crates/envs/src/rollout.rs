//! The one way from items to scored replies, for training and evaluation alike.

use clotho_core::{Policy, PolicyError, Reply, ReplyRequest, StopReason};

use crate::{Environment, Item, RewardError};

#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub item: &'a Item,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    pub max_tokens: usize,
    pub temperature: f32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub reply: Reply,
    /// For the text as it stands, even if cut off: the trainer decides what truncation costs.
    /// Always finite.
    pub reward: Result<f32, RewardError>,
}

impl Rollout {
    pub fn is_truncated(&self) -> bool {
        self.reply.stop == StopReason::Length
    }

    pub fn is_success(&self) -> bool {
        !self.is_truncated() && self.reward.as_ref().is_ok_and(|&reward| reward >= 1.0)
    }
}

/// One rollout for each attempt, in order. The policy gets them all at once, so that it can batch.
pub fn roll_out(
    policy: &mut dyn Policy,
    env: &dyn Environment,
    attempts: &[Attempt],
    limits: Limits,
) -> Result<Vec<Rollout>, PolicyError> {
    let Limits { max_tokens, temperature } = limits;
    let requests: Vec<_> = attempts
        .iter()
        .map(|attempt| ReplyRequest {
            messages: &attempt.item.prompt,
            max_tokens,
            temperature,
            seed: attempt.seed,
        })
        .collect();
    let replies = policy.reply(&requests).map_err(|mut error| {
        if let PolicyError::Prompt { index, reason } = &mut error
            && let Some(attempt) = attempts.get(*index)
        {
            *reason = format!("{}: {reason}", attempt.item.origin);
        }
        error
    })?;
    Ok(attempts.iter().zip(replies).map(|(attempt, reply)| score(env, attempt.item, reply)).collect())
}

fn score(env: &dyn Environment, item: &Item, reply: Reply) -> Rollout {
    let reward = match env.reward(item, &reply.text) {
        Ok(reward) if !reward.is_finite() => {
            Err(RewardError(format!("the reward for {} is {reward}", item.origin)))
        }
        reward => reward,
    };
    Rollout { reply, reward }
}

#[cfg(test)]
mod tests {
    use clotho_core::{Message, Role};

    use super::*;

    /// Repeats each prompt, a byte to a token, and refuses an empty one.
    struct Echo;

    impl Policy for Echo {
        fn reply(&mut self, requests: &[ReplyRequest<'_>]) -> Result<Vec<Reply>, PolicyError> {
            let reply = |(index, request): (usize, &ReplyRequest)| match request.messages[0].content.clone() {
                text if text.is_empty() => {
                    Err(PolicyError::Prompt { index, reason: "nothing to repeat".into() })
                }
                text if text.len() > request.max_tokens => {
                    Ok(Reply { text, stop: StopReason::Length, trace: None })
                }
                text => Ok(Reply { text, stop: StopReason::Stop, trace: None }),
            };
            requests.iter().enumerate().map(reply).collect()
        }
    }

    /// A reply names its own reward.
    struct Trusting;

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

        fn reward(&self, _: &Item, reply: &str) -> Result<f32, RewardError> {
            reply.parse().map_err(|_| RewardError("no number".into()))
        }
    }

    fn run(prompts: &[&str]) -> Result<Vec<Rollout>, PolicyError> {
        let item = |(at, prompt): (usize, &&str)| Item {
            prompt: vec![Message::new(Role::User, *prompt)],
            answer: String::new(),
            origin: format!("data.jsonl:{}", at + 1),
        };
        let items: Vec<_> = prompts.iter().enumerate().map(item).collect();
        let attempts: Vec<_> = items.iter().map(|item| Attempt { item, seed: 0 }).collect();
        roll_out(&mut Echo, &Trusting, &attempts, Limits { max_tokens: 3, temperature: 0.0 })
    }

    #[test]
    fn success_is_full_reward_without_being_cut_off() {
        let rollouts = run(&["1", "0.5", "1.000"]).unwrap();
        let seen: Vec<_> =
            rollouts.iter().map(|r| (r.reward.clone(), r.is_truncated(), r.is_success())).collect();
        assert_eq!(seen, [(Ok(1.0), false, true), (Ok(0.5), false, false), (Ok(1.0), true, false)]);
    }

    #[test]
    fn a_failed_or_infinite_reward_is_an_error_and_no_success() {
        let failed = |rollout: &Rollout| rollout.reward.is_err() && !rollout.is_success();
        assert_eq!(run(&["NaN", "inf", "?"]).unwrap().iter().filter(|rollout| failed(rollout)).count(), 3);
    }

    #[test]
    fn a_refused_prompt_is_named_by_its_origin() {
        assert_eq!(run(&["1", ""]).unwrap_err().to_string(), "data.jsonl:2: nothing to repeat");
    }
}
