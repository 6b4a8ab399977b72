-- The data and records of a large publish: see parts.rs. Their own columns then hold empty texts.
CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

-- It is a table of its own, since an update of a part would write its whole text again.
CREATE TABLE places (
    part INTEGER PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('data', 'record')),
    -- Null until its event is in the log.
    position INTEGER
) STRICT;
CREATE INDEX places_by_position ON places (position, kind);

CREATE TRIGGER forget_part AFTER DELETE ON places BEGIN
    DELETE FROM parts WHERE id = old.part;
END;
