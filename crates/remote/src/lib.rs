//! Clients of other services
