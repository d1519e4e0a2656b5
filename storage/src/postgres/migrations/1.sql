-- Ids, names and keys are bytea, so that neither a NUL nor the database's encoding can fail a write.

-- One row for each process that has leases. All of them hold for as long as the row exists.
CREATE TABLE rollbook.processes (
    id bigint PRIMARY KEY,
    name text NOT NULL,
    term interval NOT NULL,
    renewed timestamptz NOT NULL
);

-- Nobody could renew while the database was down, so its start counts as a renewal.
CREATE FUNCTION rollbook.is_live(process rollbook.processes) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT greatest(process.renewed, pg_postmaster_start_time()) + process.term > statement_timestamp()
$$;

-- Each sender's last batch, so that one which is sent again gets the same answer and has no second effect.
CREATE TABLE rollbook.receipts (
    sender bigint PRIMARY KEY,
    batch bigint NOT NULL,
    answers text[] NOT NULL,
    written timestamptz NOT NULL
);

-- An append changes no indexed column until the run ends, and the free space keeps its new row on the same page.
CREATE TABLE rollbook.runs (
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id bytea NOT NULL UNIQUE,
    name bytea NOT NULL,
    head bigint NOT NULL,
    summary bytea NOT NULL,
    finished boolean NOT NULL,
    epoch bigint NOT NULL DEFAULT 1,
    owner bigint,
    last_message bigint NOT NULL DEFAULT 0,
    pruned boolean NOT NULL DEFAULT false
) WITH (fillfactor = 70);
CREATE INDEX runs_kept ON rollbook.runs (number) WHERE NOT pruned;
CREATE INDEX runs_by_name ON rollbook.runs (sha256(name), number) WHERE NOT pruned;
CREATE INDEX runs_unfinished ON rollbook.runs (number) WHERE NOT finished;
CREATE INDEX runs_unfinished_by_name ON rollbook.runs (sha256(name), number) WHERE NOT finished;

CREATE VIEW rollbook.catalogue AS
    SELECT r.*, p.name AS driver
    FROM rollbook.runs r LEFT JOIN rollbook.processes p ON p.id = r.owner AND rollbook.is_live(p);

CREATE TABLE rollbook.records (run bigint, seq bigint, body bytea NOT NULL, PRIMARY KEY (run, seq));
CREATE TABLE rollbook.messages (run bigint, id bigint, body bytea NOT NULL, PRIMARY KEY (run, id));
CREATE TABLE rollbook.snapshots (run bigint PRIMARY KEY, seq bigint NOT NULL, state bytea NOT NULL);

-- A key may be longer than an index entry can be.
CREATE TABLE rollbook.cells (
    hash bytea PRIMARY KEY,
    key bytea NOT NULL,
    version bigint NOT NULL,
    value bytea NOT NULL
);
CREATE INDEX cells_in_order ON rollbook.cells (substr(key, 1, 512));
CREATE SEQUENCE rollbook.cell_versions;

-- Carries out a batch of writes in order, and gives one answer for each. One that is refused changes nothing.
--
-- Locks are taken in one order: the receipt, the one lock for new ids and cells, then runs by id.
CREATE FUNCTION rollbook.write(
    known_version integer, sent_by bigint, batch_number bigint,
    -- For each write. A token is a process or an epoch, and a body is a summary or a message.
    kinds text[], ids bytea[], names bytea[], tokens bigint[], afters bigint[], heads bigint[],
    bodies bytea[], finishes boolean[], cell_ends integer[],
    -- For each record and each answered message, with the place of its write.
    record_writes integer[], record_seqs bigint[], record_bodies bytea[],
    answered_writes integer[], answered_ids bigint[],
    -- For each cell. No write names a key twice.
    cell_keys bytea[], cell_expects bigint[], cell_values bytea[]
) RETURNS text[] LANGUAGE plpgsql
-- A plan that was made while the tables were small must stay good.
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    said text[] := '{}';
    answer text;
    -- For each write that commits, the number of its run.
    accepted bigint[] := array_fill(0::bigint, ARRAY[cardinality(kinds)]);
    dropped bigint[] := '{}';
    receipt rollbook.receipts;
    target rollbook.runs;
    given bigint;
    driver text;
    first_cell integer := 1;
    stale integer;
BEGIN
    INSERT INTO rollbook.receipts VALUES (sent_by, 0, '{}', now()) ON CONFLICT DO NOTHING;
    SELECT * INTO receipt FROM rollbook.receipts WHERE sender = sent_by FOR UPDATE;
    IF receipt.batch >= batch_number THEN
        RETURN receipt.answers;
    END IF;
    IF (SELECT version FROM rollbook.store) > known_version THEN
        RAISE 'a newer rollbook has changed the schema; upgrade rollbook';
    END IF;
    -- What does not exist yet has no row to lock.
    IF cardinality(cell_keys) > 0 OR 'create' = ANY (kinds) THEN
        PERFORM pg_advisory_xact_lock(1919904876, 2);
    END IF;
    PERFORM FROM rollbook.runs WHERE id = ANY (ids) ORDER BY id FOR UPDATE;

    FOR w IN 1 .. cardinality(kinds) LOOP
        answer := NULL;
        stale := NULL;
        FOR c IN first_cell .. cell_ends[w] LOOP
            CONTINUE WHEN cell_expects[c] IS NULL;
            SELECT version INTO given FROM rollbook.cells WHERE hash = sha256(cell_keys[c]);
            IF coalesce(given, 0) <> cell_expects[c] THEN
                stale := c - first_cell;
                EXIT;
            END IF;
        END LOOP;

        IF kinds[w] = 'append' AND stale IS NULL THEN
            UPDATE rollbook.runs SET head = heads[w], summary = bodies[w], finished = finishes[w]
            WHERE id = ids[w] AND epoch = tokens[w] AND head = afters[w]
                AND EXISTS (SELECT FROM rollbook.processes p WHERE p.id = owner)
            RETURNING number INTO given;
            IF FOUND THEN
                accepted[w] := given;
                answer := 'done';
            END IF;
        END IF;

        IF answer IS NULL THEN
            SELECT * INTO target FROM rollbook.runs WHERE id = ids[w];
            IF kinds[w] = 'cells' THEN
                answer := coalesce('stale ' || stale, 'done');
            ELSIF kinds[w] = 'leave' THEN
                DELETE FROM rollbook.processes WHERE id = tokens[w];
                answer := 'done';
            ELSIF kinds[w] = 'release' THEN
                UPDATE rollbook.runs SET owner = NULL WHERE number = target.number AND epoch = tokens[w];
                answer := CASE WHEN FOUND AND NOT target.finished THEN 'deserted' ELSE 'done' END;
            ELSIF kinds[w] IN ('create', 'acquire')
                AND NOT EXISTS (SELECT FROM rollbook.processes WHERE id = tokens[w]) THEN
                answer := 'lapsed';
            ELSIF kinds[w] = 'create' THEN
                answer := CASE WHEN target.number IS NOT NULL THEN 'exists'
                    WHEN afters[w] <> 0 THEN 'moved' ELSE 'stale ' || stale END;
                IF answer IS NULL THEN
                    INSERT INTO rollbook.runs (id, name, head, summary, finished, owner)
                    VALUES (ids[w], names[w], heads[w], bodies[w], finishes[w], tokens[w])
                    RETURNING number INTO given;
                    accepted[w] := given;
                    answer := 'done 1';
                END IF;
            ELSIF target.number IS NULL THEN
                answer := 'unknown';
            ELSIF target.pruned THEN
                answer := 'pruned';
            ELSIF kinds[w] = 'append' THEN
                answer := CASE
                    WHEN target.epoch <> tokens[w]
                        OR NOT EXISTS (SELECT FROM rollbook.processes WHERE id = target.owner) THEN 'fenced'
                    WHEN target.head <> afters[w] THEN 'moved'
                    ELSE 'stale ' || stale END;
            ELSIF kinds[w] = 'send' THEN
                UPDATE rollbook.runs SET last_message = last_message + 1 WHERE number = target.number;
                INSERT INTO rollbook.messages VALUES (target.number, target.last_message + 1, bodies[w]);
                answer := 'done ' || target.last_message + 1;
            ELSIF kinds[w] = 'prune' AND NOT target.finished THEN
                answer := 'moved';
            ELSE
                -- Only deleting the row ends an overdue lease, so of a renewal and a takeover exactly one succeeds.
                DELETE FROM rollbook.processes WHERE id = (
                    SELECT id FROM rollbook.processes p
                    WHERE id = target.owner AND NOT rollbook.is_live(p) FOR UPDATE SKIP LOCKED);
                SELECT name INTO driver FROM rollbook.processes WHERE id = target.owner;
                IF FOUND THEN
                    answer := 'driven ' || driver;
                ELSIF kinds[w] = 'acquire' THEN
                    UPDATE rollbook.runs SET epoch = epoch + 1, owner = tokens[w] WHERE number = target.number;
                    answer := 'done ' || target.epoch + 1;
                ELSE
                    UPDATE rollbook.runs SET pruned = true, name = '', summary = '', owner = NULL
                    WHERE number = target.number;
                    dropped := dropped || target.number;
                    answer := 'done';
                END IF;
            END IF;
        END IF;

        IF answer LIKE 'done%' THEN
            FOR c IN first_cell .. cell_ends[w] LOOP
                IF cell_values[c] IS NULL THEN
                    DELETE FROM rollbook.cells WHERE hash = sha256(cell_keys[c]);
                ELSE
                    INSERT INTO rollbook.cells
                    VALUES (sha256(cell_keys[c]), cell_keys[c], nextval('rollbook.cell_versions'), cell_values[c])
                    ON CONFLICT (hash) DO UPDATE SET version = excluded.version, value = excluded.value;
                END IF;
            END LOOP;
        END IF;
        first_cell := cell_ends[w] + 1;
        said[w] := answer;
    END LOOP;

    INSERT INTO rollbook.records
    SELECT accepted[r.place], r.seq, r.body FROM unnest(record_writes, record_seqs, record_bodies) r (place, seq, body)
    WHERE accepted[r.place] <> 0;
    FOR a IN 1 .. cardinality(answered_ids) LOOP
        DELETE FROM rollbook.messages WHERE run = accepted[answered_writes[a]] AND id = answered_ids[a];
    END LOOP;
    IF cardinality(dropped) > 0 THEN
        DELETE FROM rollbook.records WHERE run = ANY (dropped);
        DELETE FROM rollbook.messages WHERE run = ANY (dropped);
        DELETE FROM rollbook.snapshots WHERE run = ANY (dropped);
    END IF;
    UPDATE rollbook.receipts SET batch = batch_number, answers = said, written = now() WHERE sender = sent_by;
    RETURN said;
END
$$;
