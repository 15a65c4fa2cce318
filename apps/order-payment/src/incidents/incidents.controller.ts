import { fileURLToPath } from 'node:url';
import { Body, Controller, Get, Param, Post, Res } from '@nestjs/common';
import { ApiExcludeController } from '@nestjs/swagger';
import type { Response } from 'express';
import { z } from 'zod';
import { IncidentRunner, Part } from './incident-runner.js';
import type { Send } from './incident-runner.js';
import { Choice } from './incident.js';

const PAGE = { root: fileURLToPath(new URL('public', import.meta.url)) };
const Asset = z.enum(['page.css', 'page.js', 'chart.js']);

@Controller()
@ApiExcludeController()
export class IncidentsController {
  constructor(private readonly runner: IncidentRunner) {}

  @Get()
  page(@Res() response: Response): void {
    response.sendFile('index.html', PAGE);
  }

  @Get('incidents/assets/:name')
  asset(@Param('name', { schema: Asset }) name: string, @Res() response: Response): void {
    response.sendFile(name, PAGE);
  }

  @Post('incidents/runs')
  lead(@Body({ schema: Choice }) choice: Choice, @Res() response: Response): Promise<void> {
    return streamLines(response, (send) => this.runner.lead(choice, send));
  }

  @Post('incidents/parts')
  play(@Body({ schema: Part }) part: Part, @Res() response: Response): Promise<void> {
    return streamLines(response, (send) => this.runner.play(part, send));
  }
}

/** Answers with a JSON object per line. A failure before the first is an ordinary HTTP error. */
async function streamLines(response: Response, work: (send: Send) => Promise<void>): Promise<void> {
  const send: Send = (line) => {
    if (!response.headersSent) response.type('application/x-ndjson');
    response.write(`${JSON.stringify(line)}\n`);
  };
  try {
    await work(send);
  } catch (error) {
    if (!response.headersSent) throw error;
    send({ type: 'error', message: (error as Error).message });
  }
  response.end();
}
