//! YAML environments and their rewards.
