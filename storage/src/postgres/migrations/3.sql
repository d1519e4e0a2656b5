-- How many records a prune has dropped from the start of a run's history.
ALTER TABLE rollbook.runs ADD COLUMN trimmed bigint NOT NULL DEFAULT 0;

CREATE OR REPLACE VIEW rollbook.catalogue AS
    SELECT r.number, r.id, r.name, r.head, r.summary, r.finished, r.epoch, r.owner, r.last_message, r.pruned,
        p.name AS driver, r.trimmed
    FROM rollbook.runs r LEFT JOIN rollbook.processes p ON p.id = r.owner AND rollbook.is_live(p);
