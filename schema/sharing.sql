-- A store gets these tables when it first syncs with a shared directory. Other stores lack them.

CREATE TABLE IF NOT EXISTS sharing (
    directory BLOB NOT NULL,   -- the directory's identity
    receiving INTEGER NOT NULL -- 1 only within a transaction that adds others' rows
) STRICT;

-- Segments and parts whose rows are all here.
CREATE TABLE IF NOT EXISTS seen (id BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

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

-- A directory that is new to the store may lack any of its rows.
DELETE FROM sharing;
DELETE FROM seen;
INSERT OR IGNORE INTO outbox SELECT problem, run, seq FROM measurement;
INSERT OR IGNORE INTO outbox SELECT problem, run, seq FROM decision;
