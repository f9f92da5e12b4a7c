//! The gate: what is live, and the evidence that made it so.
