import type { Dialect } from '../sql/dialect.js';
import { DEFAULT_TABLE, quoteTable } from '../sql/options.js';

/** Any number would do: it only has to be the same in every instance. */
const CREATION_LOCK = 0x6e_65_73_74_6c_6b;

function bytes(hex: string): string {
  return `E'\\\\x${hex}'`;
}

// Spare room lets a row change within its page. Truncation by vacuum would stall every lock.
function schema(table: string): string {
  return `CREATE TABLE IF NOT EXISTS ${table} (
  lock_key   bytea    NOT NULL,
  claim_id   bytea    NOT NULL,
  owner      bytea    NOT NULL,
  mode       text     NOT NULL,
  place      bigint   NOT NULL,
  held       smallint NOT NULL,
  token      bigint   NOT NULL,
  since      bigint   NOT NULL,
  expires_at bigint   NOT NULL,
  action     text     NOT NULL,
  lease_ms   bigint   NOT NULL,
  PRIMARY KEY (lock_key, claim_id)
) WITH (fillfactor = 50, vacuum_truncate = false)`;
}

export const POSTGRES: Dialect = {
  now: "(date_part('epoch',statement_timestamp())*1e6::float8)::int8",
  durabilityCheck: "SELECT 'PostgreSQL has fsync off' WHERE current_setting('fsync') = 'off'",
  bytes,
  hexOf: (column) => `encode(${column}, 'hex')`,
  create: (table) => `SELECT pg_advisory_xact_lock(${CREATION_LOCK}); ${schema(table)}`,
  onConflict: 'ON CONFLICT (lock_key, claim_id) DO UPDATE SET',
  offered: (column) => `excluded.${column}`,
  // It waits for no row, so it cannot deadlock, whatever order the planner picks.
  remove: (table, rows, condition) => `DELETE FROM ${table} WHERE ctid = ANY (ARRAY(
    SELECT ctid FROM ${table}
    WHERE lock_key IN (${rows.map((row) => bytes(row.key)).join()})
      AND encode(claim_id, 'hex') IN (${rows.map((row) => `'${row.id}'`).join()})
      AND ${condition}
    FOR UPDATE SKIP LOCKED))`,
};

/** The `CREATE TABLE` statement of a `PostgresLockStore`, for a migration. */
export function postgresLockTable(table: string = DEFAULT_TABLE): string {
  return schema(quoteTable(table, '"'));
}
