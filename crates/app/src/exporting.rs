//! `export`: trajectories as files for training.
