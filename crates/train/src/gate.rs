//! The statistics of the gate.
