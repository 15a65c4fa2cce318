import { hostname } from 'node:os';
import { z } from 'zod';

export const CONFIG = Symbol('CONFIG');

/** Anyone can read this one in docker-compose.yml. */
const PUBLISHED_SECRET = 'development-only-callback-secret';

const httpUrl = z.url({ protocol: /^https?$/ });

export const Environment = z.object({
  NODE_ENV: z.string().optional(),
  LOG_LEVEL: z.enum(['debug', 'log', 'warn', 'error']).default('log'),
  HOST: z.string().default('127.0.0.1'),
  PORT: z.coerce.number().int().min(1).max(65_535).default(3000),
  INSTANCE_NAME: z.string().default(hostname),
  DATABASE_URL: z
    .string()
    .regex(/^postgres(ql)?:\/\//, 'must be a postgres:// URL')
    .optional(),
  REDIS_URL: z
    .string()
    .regex(/^rediss?:\/\//, 'must be a redis:// or rediss:// URL')
    .optional(),
  LOCK_TTL: z.string().default('10s'),
  CALLBACK_URL: httpUrl.optional(),
  CALLBACK_SECRET: z.string().min(32, 'must have at least 32 characters'),
  INCIDENT_PEERS: z
    .string()
    .transform((list) => list.split(',').map((url) => url.trim()))
    .pipe(z.array(httpUrl).min(2))
    .optional(),
});

export type Config = z.infer<typeof Environment>;

/** Checks the environment, and names every variable that is wrong. An empty one counts as unset. */
export function readConfig<Settings extends Config>(
  schema: z.ZodType<Settings>,
  env: NodeJS.ProcessEnv,
): Settings {
  const given = Object.fromEntries(Object.entries(env).filter(([, value]) => value));
  const { data, error } = schema
    .refine((config) => !isProduction(config) || config.CALLBACK_SECRET !== PUBLISHED_SECRET, {
      path: ['CALLBACK_SECRET'],
      error: 'is the published development secret, which production refuses',
    })
    .safeParse(given, { error: ({ input }) => (input === undefined ? 'must be set' : undefined) });
  if (!error) return data;
  const faults = error.issues.map(({ path, message }) => `${path.join('.')}: ${message}`);
  throw new Error(`The environment is not valid.\n${faults.join('\n')}`);
}

export function isProduction(config: Config): boolean {
  return config.NODE_ENV === 'production';
}

export function urlOf({ HOST, PORT }: Pick<Config, 'HOST' | 'PORT'>): string {
  return `http://${HOST.includes(':') ? `[${HOST}]` : HOST}:${PORT}`;
}
