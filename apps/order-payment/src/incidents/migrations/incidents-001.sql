-- These tables lack on purpose the constraints that would hide what a lock does.
CREATE TABLE incident_orders (
  run uuid PRIMARY KEY,
  paid boolean NOT NULL DEFAULT false,
  attempts integer NOT NULL DEFAULT 0
);

CREATE TABLE incident_charges (
  run uuid NOT NULL,
  amount_cents bigint NOT NULL
);

CREATE TABLE incident_stock (
  run uuid,
  segment integer,
  remaining integer NOT NULL,
  PRIMARY KEY (run, segment)
);

CREATE TABLE incident_sales (run uuid NOT NULL);

CREATE INDEX ON incident_charges (run);
CREATE INDEX ON incident_sales (run);
