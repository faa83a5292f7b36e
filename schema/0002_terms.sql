-- Rows get their terms and a checksum, and a target gets its product and timing options.
-- Rows of format 1 are not rewritten. They have neither terms nor a checksum.

-- What a result rests on: numbered fields, of which a reader keeps those that it does not know.
ALTER TABLE measurement ADD COLUMN terms BLOB;
-- A hash of the problem's key and of the whole row, with its target, solver and phrases.
ALTER TABLE measurement ADD COLUMN checksum INTEGER;

ALTER TABLE decision ADD COLUMN terms BLOB;
ALTER TABLE decision ADD COLUMN checksum INTEGER;

ALTER TABLE summary ADD COLUMN checksum INTEGER;
-- The ids of the rows that still count, if many do not. The body is empty while a Search is under way.
ALTER TABLE summary ADD COLUMN live BLOB;

-- When a file was imported, in seconds since 1970.
ALTER TABLE run ADD COLUMN date INTEGER;

CREATE TABLE new_target (
    id        INTEGER PRIMARY KEY,
    arch      TEXT NOT NULL,
    units     INTEGER NOT NULL,         -- 0: unknown
    toolchain TEXT NOT NULL,            -- '': unknown
    product   TEXT NOT NULL DEFAULT '', -- '': unknown
    timing    TEXT NOT NULL DEFAULT '', -- the options that change what a time means
    UNIQUE (arch, units, toolchain, product, timing)
) STRICT;
INSERT INTO new_target (id, arch, units, toolchain) SELECT id, arch, units, toolchain FROM target;
DROP TABLE target;
ALTER TABLE new_target RENAME TO target;

-- A checksum shows that a row has changed. What follows shows that one has vanished.

-- A second copy of the keys, which is asked when the first lacks one.
CREATE INDEX problem_copy ON problem (key, id);

-- How many measurements and decisions each problem has, those of unfinished imports included.
CREATE TABLE row_count (
    problem INTEGER PRIMARY KEY,
    rows    INTEGER NOT NULL
) STRICT;
INSERT INTO row_count
SELECT id, (SELECT count(*) FROM measurement WHERE measurement.problem = problem.id)
         + (SELECT count(*) FROM decision WHERE decision.problem = problem.id)
FROM problem ORDER BY id;

-- A second copy of the bans and pins that hold, which depends on no other table.
CREATE TABLE rule_copy (
    key_hash INTEGER PRIMARY KEY,
    body     BLOB NOT NULL
) STRICT;

-- A run whose rows count has 3, since one flipped bit would turn 1 into 0.
UPDATE run SET visible = 3 WHERE visible;
