-- The simulated gateway's own books. A real gateway keeps them on its side.
CREATE TABLE gateway_charges (
  order_id uuid PRIMARY KEY,
  amount_cents bigint NOT NULL,
  outcome text NOT NULL
);
