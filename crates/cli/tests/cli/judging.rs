//! `judge`.
