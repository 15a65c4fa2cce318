export interface Sql {
  /** Runs one statement. A `bigint` column comes back as a number. */
  query<Row>(text: string, values?: unknown[]): Promise<Row[]>;
}

export interface Transaction extends Sql {
  /** Runs several statements, which take no values. */
  script(text: string): Promise<unknown>;
}

/** The little that the app needs of PostgreSQL, so that the demo can run on an embedded one. */
export abstract class Database implements Sql {
  abstract query<Row>(text: string, values?: unknown[]): Promise<Row[]>;
  /** Commits when the work resolves, and rolls back when it rejects. */
  abstract transaction<Result>(work: (tx: Transaction) => Promise<Result>): Promise<Result>;
  /** Ends this instance's use of the database. */
  abstract close(): Promise<void>;
}
