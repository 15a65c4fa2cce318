-- The highest fencing token that has written under each lock's key.
CREATE TABLE fences (
  key text PRIMARY KEY,
  token bigint NOT NULL
);

CREATE TABLE products (
  sku text PRIMARY KEY,
  price_cents bigint NOT NULL CHECK (price_cents >= 0),
  stock integer NOT NULL CHECK (stock >= 0)
);

CREATE TABLE coupons (
  code text PRIMARY KEY,
  discount_cents bigint NOT NULL CHECK (discount_cents >= 0),
  max_uses integer NOT NULL,
  uses integer NOT NULL DEFAULT 0 CHECK (uses BETWEEN 0 AND max_uses)
);

CREATE TABLE orders (
  id uuid PRIMARY KEY,
  customer text NOT NULL,
  sku text NOT NULL REFERENCES products,
  quantity integer NOT NULL CHECK (quantity > 0),
  coupon text REFERENCES coupons,
  total_cents bigint NOT NULL CHECK (total_cents >= 0),
  status text NOT NULL DEFAULT 'created'
    CHECK (status IN ('created', 'charging', 'paid', 'declined', 'cancelled')),
  updated_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX ON orders (updated_at) WHERE status = 'paid';
