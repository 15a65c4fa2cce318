import { z } from 'zod';

/** As in a real gateway's sandbox, the card decides how the simulators behave. */
export const TestCard = z.enum([
  'ok',
  'risk-slow',
  'risk-refused',
  'risk-down',
  'gateway-slow',
  'gateway-declined',
  'gateway-down',
  'gateway-reply-lost',
  'gateway-silent',
]);
export type TestCard = z.infer<typeof TestCard>;

/** How long a slow card takes, in milliseconds. */
export const SLOW = 3500;
