//! Trajectories and ratings in one SQLite file.
