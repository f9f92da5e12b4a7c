-- Format 1. Times are microseconds since 1970, and lists are JSON.

-- Each message, system prompt and list of tools, once.
CREATE TABLE texts (
    id     INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    body   TEXT NOT NULL
) STRICT;

CREATE TABLE trajectories (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    name          BLOB,                        -- by which an import knows it again
    origin        TEXT,
    source        TEXT NOT NULL,
    title         TEXT NOT NULL,
    head          INTEGER,                     -- the last turn of the line that its user saw
    tail          TEXT NOT NULL DEFAULT '[]',  -- the texts after that turn
    system        INTEGER,
    tools         INTEGER,
    started       INTEGER NOT NULL,
    updated       INTEGER NOT NULL,
    documents     INTEGER NOT NULL DEFAULT 0,  -- its rows in `search`
    -- The rest follows from the line and its ratings, and is kept so that a list reads one table.
    model         TEXT,
    message_count INTEGER NOT NULL DEFAULT 0,
    call_count    INTEGER NOT NULL DEFAULT 0,
    faults        TEXT NOT NULL DEFAULT '[]',
    good          INTEGER,
    judged_good   INTEGER,
    inbox         INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE UNIQUE INDEX trajectories_by_name ON trajectories (name) WHERE name IS NOT NULL;

CREATE TABLE tags (
    trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
    tag        TEXT NOT NULL,
    PRIMARY KEY (trajectory, tag)
) STRICT, WITHOUT ROWID;

CREATE TABLE turns (
    id         INTEGER PRIMARY KEY,
    trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
    parent     INTEGER,
    input      TEXT NOT NULL,     -- the texts between the parent's reply and this one
    reply      INTEGER NOT NULL,
    system     INTEGER,
    tools      INTEGER,
    at         INTEGER NOT NULL,
    outcome    TEXT NOT NULL,
    completion TEXT,              -- the provider's id; a copy of a turn has none
    served     INTEGER NOT NULL,  -- seen as it was made, and not merely in a history or a file
    context    INTEGER NOT NULL,  -- the likeness of the messages before the reply,
    likeness   INTEGER NOT NULL,  -- and of the reply
    totals     TEXT NOT NULL      -- counts and faults, from the first turn to this one
) STRICT;
CREATE INDEX turns_by_parent ON turns (trajectory, parent);
CREATE INDEX turns_by_context ON turns (context);
CREATE INDEX turns_by_likeness ON turns (likeness) WHERE served;
CREATE INDEX turns_by_completion ON turns (completion) WHERE completion IS NOT NULL;

CREATE TABLE ratings (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
    turn       INTEGER NOT NULL,
    whole_line INTEGER NOT NULL,
    good       INTEGER NOT NULL,
    by_person  INTEGER NOT NULL,
    rater      TEXT NOT NULL,
    note       TEXT,
    correction TEXT,
    at         INTEGER NOT NULL
) STRICT;
CREATE INDEX ratings_by_trajectory ON ratings (trajectory);

-- Two replies to one context. A pair is open until it has a rater; with no `chosen` it is then a tie.
CREATE TABLE pairs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
    earlier    INTEGER NOT NULL,
    later      INTEGER NOT NULL,
    chosen     INTEGER,
    by_person  INTEGER,
    rater      TEXT,
    at         INTEGER,
    UNIQUE (trajectory, earlier, later)
) STRICT;

-- What `search` has yet to take in.
CREATE TABLE unindexed (
    id         INTEGER PRIMARY KEY,
    trajectory INTEGER NOT NULL REFERENCES trajectories ON DELETE CASCADE,
    texts      TEXT NOT NULL,
    title      TEXT
) STRICT;

CREATE VIRTUAL TABLE search USING fts5 (
    words, content = '', contentless_delete = 1, tokenize = 'unicode61 remove_diacritics 2'
);

CREATE TABLE forgotten (
    trajectory INTEGER PRIMARY KEY,
    name       BLOB,              -- only if it came from an origin, so that it says nothing of the text
    scrubbed   INTEGER NOT NULL
) STRICT;
CREATE INDEX forgotten_by_name ON forgotten (name);
