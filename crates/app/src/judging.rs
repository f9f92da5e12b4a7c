//! `judge`: automatic ratings.
