CREATE TABLE parts (
    id INTEGER PRIMARY KEY,
    text TEXT NOT NULL
) STRICT;

CREATE TABLE places (
    part INTEGER PRIMARY KEY,
    kind TEXT NOT NULL CHECK (kind IN ('data', 'record')),
    position INTEGER
) STRICT;
CREATE INDEX places_by_position ON places (position, kind);

CREATE TRIGGER forget_part AFTER DELETE ON places BEGIN
    DELETE FROM parts WHERE id = old.part;
END;
