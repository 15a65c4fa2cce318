CREATE TABLE sales_reports (
  day date PRIMARY KEY,
  payments integer NOT NULL,
  revenue_cents bigint NOT NULL,
  made_by text NOT NULL
);

CREATE TABLE cached_results (
  name text PRIMARY KEY,
  value jsonb NOT NULL,
  expires_at timestamptz NOT NULL
);
