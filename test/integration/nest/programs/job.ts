import './skewed-clock.js';
import { setTimeout as sleep } from 'node:timers/promises';
import { Cron, ScheduleModule } from '@nestjs/schedule';
import { OncePerTick } from 'nest-distributed-lock/schedule';
import { report, runApp, settings } from './child-app.js';

let hangs = false;
process.on('SIGUSR2', () => (hangs = true));

class Jobs {
  @Cron('* * * * * *')
  @OncePerTick({ key: 'report', ttl: settings.ttl })
  async report() {
    report(hangs ? 'hung' : 'ran');
    await sleep(hangs ? 60_000 : 20);
  }
}

await runApp({ imports: [ScheduleModule.forRoot()], providers: [Jobs] });
