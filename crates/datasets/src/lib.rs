//! Rows from users' files
