-- One row moves money from one account to another. The primary key makes it happen once.
CREATE TABLE ledger (
  reference text PRIMARY KEY,
  from_account text NOT NULL,
  to_account text NOT NULL CHECK (to_account <> from_account),
  amount_cents bigint NOT NULL CHECK (amount_cents >= 0),
  posted_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON ledger (posted_at);

CREATE TABLE wallets (
  name text PRIMARY KEY,
  balance_cents bigint NOT NULL CHECK (balance_cents >= 0)
);
