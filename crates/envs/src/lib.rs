//! Environments, rewards and the rollout runner
