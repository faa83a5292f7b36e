-- A store gets these tables when it first syncs with a shared directory. Other stores lack them.

CREATE TABLE IF NOT EXISTS sharing (
    directory BLOB NOT NULL,   -- the directory's identity
    receiving INTEGER NOT NULL -- 1 only within a transaction that adds others' rows
) STRICT;

-- Parts whose rows are all here, and reports of damage that were attended to.
CREATE TABLE IF NOT EXISTS seen (id BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- Segments whose rows are all here, for as long as the directory has them.
CREATE TABLE IF NOT EXISTS segment (
    id    BLOB PRIMARY KEY,
    parts BLOB NOT NULL -- their ids, of 16 bytes each
) STRICT;

-- Rows that are in no segment yet. Triggers fill the table, so every writer is covered.
CREATE TABLE IF NOT EXISTS outbox (
    problem INTEGER NOT NULL,
    run     INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (problem, run, seq)
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS problem_by_id ON problem (id);

CREATE TRIGGER IF NOT EXISTS post_measurement AFTER INSERT ON measurement
WHEN NOT (SELECT receiving FROM sharing)
BEGIN INSERT OR IGNORE INTO outbox VALUES (new.problem, new.run, new.seq); END;

CREATE TRIGGER IF NOT EXISTS post_decision AFTER INSERT ON decision
WHEN NOT (SELECT receiving FROM sharing)
BEGIN INSERT OR IGNORE INTO outbox VALUES (new.problem, new.run, new.seq); END;
