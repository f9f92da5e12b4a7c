//! Reward models and PPO.
