-- Rows get their terms and a checksum, and a target gets its product and timing options.
-- Rows of format 1 are not rewritten. They have neither terms nor a checksum.

-- What a result rests on: numbered fields, of which a reader keeps those that it does not know.
ALTER TABLE measurement ADD COLUMN terms BLOB;
-- A hash of the problem's key and of the whole row, with its target, solver and phrases.
ALTER TABLE measurement ADD COLUMN checksum INTEGER;

ALTER TABLE decision ADD COLUMN terms BLOB;
ALTER TABLE decision ADD COLUMN checksum INTEGER;

ALTER TABLE summary ADD COLUMN checksum INTEGER;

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
