import { afterAll, afterEach, beforeAll, beforeEach, expect, it } from '@jest/globals';
import { chromium } from 'playwright-core';
import type { Browser, Page } from 'playwright-core';
import { describeWith } from '../../support/describe-with.js';
import { startSampleApp } from '../../support/sample-app.js';
import type { SampleApp } from '../../support/sample-app.js';
import { programOf } from '../../support/server-process.js';

describeWith(['redis', 'postgres', 'chromium'], 'the incident page', () => {
  let sample: SampleApp;
  let browser: Browser;
  let page: Page;
  let pageErrors: string[];

  beforeAll(async () => {
    sample = await startSampleApp();
    browser = await chromium.launch({ executablePath: programOf('chromium') });
  });
  afterAll(() => Promise.all([browser?.close(), sample?.stop()]));

  beforeEach(async () => {
    pageErrors = [];
    page = await browser.newPage({
      viewport: { width: 1320, height: 720 },
      deviceScaleFactor: 1.5,
    });
    page.on('pageerror', (error) => pageErrors.push(error.message));
    await page.goto(sample.apps[1].url);
  });
  afterEach(async () => {
    await page.close();
    expect(pageErrors).toEqual([]);
  });

  const card = (variant: string) => page.locator(`[data-variant=${variant}]:visible`);
  const shapes = (variant: string, selector: string) => card(variant).locator(selector).count();

  async function start(incident: string) {
    await page.getByRole('link', { name: incident }).click();
    await page.locator(`[aria-current]:has-text("${incident}")`).waitFor();
    await page.locator('.run-all:visible').click();
  }

  /** With SCREENSHOTS set to a folder, saves a picture of each incident there. */
  async function finish(incident: string) {
    await page.locator('.run-all:visible:enabled').waitFor({ timeout: 50_000 });
    const folder = process.env.SCREENSHOTS;
    if (folder) await page.screenshot({ path: `${folder}/${incident}.png`, fullPage: true });
  }

  async function findingsOf(variant: string): Promise<Record<string, unknown>> {
    const names = await card(variant).locator('dt').allTextContents();
    const values = await card(variant).locator('dd').allTextContents();
    return {
      verdict: await card(variant).locator('.verdict').textContent(),
      endings: await card(variant).locator('.endings').textContent(),
      ...Object.fromEntries(names.map((name, i) => [name, Number(values[i]!.replace(/,/g, ''))])),
    };
  }

  const ONE_CHARGE = { verdict: 'Correct', Charges: 1, 'Cents taken': 4999 };

  it('charges a duplicate callback many times without a lock, and once with one', async () => {
    await start('Duplicate callback');
    await finish('duplicate-callback');

    const unprotected = await findingsOf('unprotected');
    expect(unprotected.verdict).toBe('Wrong');
    expect(unprotected.Charges).toBeGreaterThan(1);
    expect(await findingsOf('lock')).toMatchObject(ONE_CHARGE);
    expect(await findingsOf('sample-app')).toMatchObject(ONE_CHARGE);
    expect(await card('lock').locator('.name').allTextContents()).toEqual(['app1', 'app2', 'app3']);
    expect(await shapes('unprotected', '.holding')).toBe(0);
    expect(await shapes('lock', '.holding')).toBe(3);
    const stored = await sample.postgres.query('SELECT run FROM incident_charges');
    expect(stored).toHaveLength(Number(unprotected.Charges) + 1);
  });

  it('draws a slow risk check while it runs, and only the watchdog keeps its lock', async () => {
    await start('Slow risk check');
    await card('watchdog-on').locator('circle.renewed').first().waitFor();
    expect(await card('watchdog-on').locator('.verdict').textContent()).toBe('Running');
    await finish('slow-risk-check');

    expect(await findingsOf('watchdog-off')).toMatchObject({ verdict: 'Wrong' });
    expect(await shapes('watchdog-off', '.lost')).toBeGreaterThan(1);
    expect(await findingsOf('watchdog-on')).toMatchObject(ONE_CHARGE);
    expect(await shapes('watchdog-on', '.lost')).toBe(0);
  });

  it('stops a stalled holder only with the fencing token', async () => {
    await start('Stalled holder');
    await finish('stalled-holder');

    expect(await findingsOf('unfenced')).toMatchObject({ verdict: 'Wrong', Charges: 2 });
    expect(await findingsOf('fenced')).toMatchObject(ONE_CHARGE);
    expect(await card('fenced').locator('text.refused').textContent()).toBe('stale token refused');
  });

  it('oversells a flash sale unprotected, and sells exactly the stock four other ways', async () => {
    await start('Flash sale');
    await finish('flash-sale');

    expect((await findingsOf('unprotected')).Oversold).toBeGreaterThan(0);
    for (const variant of ['one-lock', 'segments', 'optimistic', 'queue']) {
      const findings = await findingsOf(variant);
      const rest = variant === 'queue' ? '100 sold out\n800 turned away' : '900 sold out';
      expect(findings).toMatchObject({ verdict: 'Correct', Sold: 100, 'Stock left': 0 });
      expect(findings.endings).toBe(`100 bought\n${rest}`);
      expect(findings['Served a second']).toBeGreaterThan(0);
    }
  });

  it('tells a visitor when another run is under way', async () => {
    const choice = { incident: 'stalled-holder', variant: 'fenced' };
    const other = await fetch(`${sample.apps[0].url}/incidents/runs`, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(choice),
    });
    await card('lock').getByRole('button').click();
    await card('lock').locator('.failed').waitFor();
    expect((await findingsOf('lock')).endings).toMatch(/Another run is under way/);
    await other.text();
  });

  it('names an instance that is down, and gives no verdict', async () => {
    await sample.apps[2].kill();
    await card('lock').getByRole('button').click();
    await card('lock').locator('.failed').waitFor();
    expect((await findingsOf('lock')).endings).toContain(`${sample.apps[2].url} failed`);
  });
});
