//! `env list`, `env new` and `env check`.
