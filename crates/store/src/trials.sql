-- Format 2: the replies that the gate sampled. Each goes with the turn whose prompt it answers.

-- `choice` is 1 for the candidate, -1 for the live model and 0 for a tie.
CREATE TABLE blind_pairs (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    trial   TEXT NOT NULL,
    turn    INTEGER NOT NULL REFERENCES turns ON DELETE CASCADE,
    replies TEXT NOT NULL,     -- the live model's, then the candidate's
    swapped INTEGER NOT NULL,  -- shown the other way round
    choice  INTEGER,
    UNIQUE (turn, trial)
) STRICT;

CREATE TABLE exhibits (
    id       INTEGER PRIMARY KEY,
    decision INTEGER NOT NULL,
    turn     INTEGER REFERENCES turns ON DELETE CASCADE,  -- none for an environment's item
    body     TEXT NOT NULL
) STRICT;
CREATE INDEX exhibits_by_turn ON exhibits (turn);
