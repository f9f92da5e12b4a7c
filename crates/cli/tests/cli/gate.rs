//! Promotion and rollback.
