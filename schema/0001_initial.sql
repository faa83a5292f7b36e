-- Rows in `measurement` and `decision` are never changed, so stores merge by set union.
-- A row's id is its run's `uid` and its `seq`. Every `id` column is private to one file.

-- One writer's lifetime, or one imported file.
CREATE TABLE run (
    id       INTEGER PRIMARY KEY,
    uid      INTEGER NOT NULL UNIQUE,    -- random, or a hash of the imported content
    imported INTEGER NOT NULL DEFAULT 0,
    visible  INTEGER NOT NULL DEFAULT 1, -- 0 until an import is whole
    source   TEXT NOT NULL DEFAULT ''    -- where an import came from
) STRICT;

-- The text is the primary key, so it is stored only once. The empty key holds rules for all problems.
CREATE TABLE problem (
    key TEXT PRIMARY KEY,
    id  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE problem_counter (last INTEGER NOT NULL) STRICT;
INSERT INTO problem_counter VALUES (0);

CREATE TABLE target (
    id        INTEGER PRIMARY KEY,
    arch      TEXT NOT NULL,
    units     INTEGER NOT NULL, -- 0: unknown
    toolchain TEXT NOT NULL,    -- '': unknown
    UNIQUE (arch, units, toolchain)
) STRICT;

CREATE TABLE solver (
    id          INTEGER PRIMARY KEY,
    name        TEXT NOT NULL,
    fingerprint INTEGER NOT NULL, -- 0: unknown
    UNIQUE (name, fingerprint)
) STRICT;

-- Configs, and the notes of measurements.
CREATE TABLE phrase (
    id   INTEGER PRIMARY KEY,
    text TEXT NOT NULL UNIQUE
) STRICT;

CREATE TABLE measurement (
    problem   INTEGER NOT NULL,
    run       INTEGER NOT NULL,
    seq       INTEGER NOT NULL,
    target    INTEGER NOT NULL,
    solver    INTEGER NOT NULL,
    config    INTEGER,          -- a phrase; NULL: unknown
    time_ms   REAL,             -- NULL: failed or unknown
    workspace INTEGER NOT NULL,
    flags     INTEGER NOT NULL, -- 1: output checked; 2: deterministic
    failure   INTEGER,          -- 1 compile, 2 limit, 3 launch, 4 wrong, 5 crash, 6 timeout, 7 memory
    note      INTEGER,          -- a phrase: why it failed, or what else an imported row said
    date      INTEGER,          -- seconds since 1970; it decides nothing
    samples   BLOB,             -- a version byte, then bincode
    PRIMARY KEY (problem, run, seq)
) STRICT, WITHOUT ROWID;

-- Verdicts, retractions, bans and pins.
CREATE TABLE decision (
    problem INTEGER NOT NULL,
    run     INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    date    INTEGER,
    body    BLOB NOT NULL,      -- a version byte, then bincode
    PRIMARY KEY (problem, run, seq)
) STRICT, WITHOUT ROWID;

-- The few rows of a problem that can win. They are derived, and safe to delete.
CREATE TABLE summary (
    problem INTEGER PRIMARY KEY,
    body    BLOB NOT NULL
) STRICT;

-- Look-ups that found no winner. No answer depends on them, and no merge copies them.
CREATE TABLE miss (
    problem       TEXT NOT NULL,
    arch          TEXT NOT NULL,
    units         INTEGER NOT NULL,
    workspace     INTEGER NOT NULL, -- the request's limit; -1: none
    deterministic INTEGER NOT NULL,
    passed_over   BLOB NOT NULL,    -- solvers whose rows were of no use
    count         INTEGER NOT NULL,
    date          INTEGER,
    PRIMARY KEY (problem, arch, units, workspace, deterministic)
) STRICT, WITHOUT ROWID;
