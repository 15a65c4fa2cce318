import { LeaderElection } from 'nest-distributed-lock';
import type { DeposalReason, Leadership } from 'nest-distributed-lock';
import { report, runApp, settings } from './child-app.js';

@LeaderElection({ key: 'relay', ttl: settings.ttl })
class Relay {
  onElected({ fencingToken }: Leadership) {
    report('elected', fencingToken);
  }

  onDeposed(reason: DeposalReason) {
    report(reason);
  }
}

await runApp({ providers: [Relay] });
