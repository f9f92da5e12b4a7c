//! `env process` and `env evaluate`.
