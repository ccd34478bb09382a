CREATE TABLE people (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL
);
INSERT INTO people VALUES ('owner', '', 'owner');

CREATE TABLE chats (
    id TEXT PRIMARY KEY,
    platform TEXT NOT NULL,
    address TEXT NOT NULL
);
INSERT INTO chats VALUES ('local', 'local', '');

CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    person TEXT NOT NULL REFERENCES people,
    chat TEXT NOT NULL REFERENCES chats,
    door TEXT NOT NULL,
    folder TEXT NOT NULL,
    workspace TEXT,
    parent TEXT REFERENCES conversations ON DELETE CASCADE,
    title TEXT NOT NULL,
    state TEXT NOT NULL,
    created REAL NOT NULL,
    updated REAL NOT NULL,
    head INTEGER,
    fork_at INTEGER
);
CREATE INDEX conversations_by_activity ON conversations (parent, updated);

CREATE TABLE blobs (
    hash TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

CREATE TABLE conversation_blobs (
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    hash TEXT NOT NULL REFERENCES blobs,
    PRIMARY KEY (conversation, hash)
) WITHOUT ROWID;
CREATE INDEX conversation_blobs_by_hash ON conversation_blobs (hash);

-- A small entry has a body, and a large one a blob.
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    parent INTEGER,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    version INTEGER NOT NULL,
    body BLOB,
    blob TEXT REFERENCES blobs
);
CREATE INDEX entries_by_conversation ON entries (conversation, seq);
CREATE INDEX entries_by_blob ON entries (blob) WHERE blob IS NOT NULL;

-- A row that has been dealt with loses its content and keeps its key, so that a repeat is known.
CREATE TABLE inbox (
    id INTEGER PRIMARY KEY,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    key TEXT NOT NULL,
    time REAL NOT NULL,
    command BLOB,
    UNIQUE (conversation, key)
);
CREATE INDEX inbox_waiting ON inbox (conversation, id) WHERE command IS NOT NULL;

CREATE TABLE outbox (
    id INTEGER PRIMARY KEY,
    chat TEXT NOT NULL REFERENCES chats,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    key TEXT NOT NULL,
    time REAL NOT NULL,
    text TEXT,
    UNIQUE (chat, key)
);
CREATE INDEX outbox_waiting ON outbox (id) WHERE text IS NOT NULL;

-- AUTOINCREMENT never gives a number twice, which is what makes it a fence.
CREATE TABLE leases (
    fence INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    host TEXT NOT NULL,
    holder TEXT NOT NULL,
    expires REAL NOT NULL
);

CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    shelf TEXT NOT NULL,
    key TEXT NOT NULL,
    value BLOB NOT NULL,
    collection TEXT NOT NULL,
    person TEXT NOT NULL REFERENCES people ON DELETE CASCADE,
    chat TEXT NOT NULL REFERENCES chats,
    conversation TEXT REFERENCES conversations ON DELETE CASCADE,
    source INTEGER REFERENCES entries ON DELETE CASCADE,
    UNIQUE (shelf, key)
);
CREATE INDEX records_by_conversation ON records (conversation) WHERE conversation IS NOT NULL;
CREATE INDEX records_by_source ON records (source) WHERE source IS NOT NULL;

CREATE VIRTUAL TABLE record_text USING fts5 (text, tokenize = 'porter unicode61 remove_diacritics 2');
CREATE TRIGGER record_deleted AFTER DELETE ON records BEGIN
    DELETE FROM record_text WHERE rowid = old.id;
END;

CREATE TABLE timers (
    name TEXT NOT NULL,
    key TEXT NOT NULL,
    due REAL NOT NULL,
    conversation TEXT NOT NULL REFERENCES conversations ON DELETE CASCADE,
    value BLOB NOT NULL,
    PRIMARY KEY (conversation, name, key)
);
CREATE INDEX timers_by_due ON timers (due);

CREATE TABLE ledger (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    conversation TEXT REFERENCES conversations ON DELETE SET NULL,
    person TEXT REFERENCES people ON DELETE SET NULL,
    job TEXT NOT NULL,
    turn TEXT NOT NULL,
    purpose TEXT NOT NULL,
    model TEXT NOT NULL,
    address TEXT NOT NULL,
    input INTEGER NOT NULL,
    output INTEGER NOT NULL,
    cached INTEGER NOT NULL,
    reasoning INTEGER NOT NULL,
    usd REAL,
    looked_up INTEGER NOT NULL
);
CREATE INDEX ledger_by_conversation ON ledger (conversation);
CREATE INDEX ledger_by_time ON ledger (time);
CREATE INDEX ledger_by_turn ON ledger (turn);
CREATE INDEX ledger_unpriced ON ledger (id) WHERE NOT looked_up;
