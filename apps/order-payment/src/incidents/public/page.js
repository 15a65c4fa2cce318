import { drawTimeline } from './chart.js';

const sections = [...document.querySelectorAll('section')];
const count = new Intl.NumberFormat('en', { maximumFractionDigits: 0 }).format;

function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

function showIncident() {
  const chosen = sections.find(({ dataset }) => `#${dataset.incident}` === location.hash);
  const shown = chosen ?? sections[0];
  for (const section of sections) section.hidden = section !== shown;
  for (const link of document.querySelectorAll('.incidents a')) {
    link.ariaCurrent = link.hash === `#${shown.dataset.incident}` ? 'page' : null;
  }
}

/** Yields the lines of a run as the instances report them. */
async function* linesOf(choice) {
  const response = await fetch('/incidents/runs', {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify(choice),
  });
  if (response.status === 409) throw new Error('Another run is under way. Try again shortly.');
  if (!response.ok) throw new Error((await response.json()).message);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = '';
  for (let chunk; !(chunk = await reader.read()).done;) {
    const lines = (rest + chunk.value).split('\n');
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

function describeFindings({ correct, numbers, callers, elapsedMs }, entries, rate) {
  const figures = Object.entries(numbers);
  const endings = new Map();
  for (const [ending, times] of entries.flatMap(({ outcomes = {} }) => Object.entries(outcomes))) {
    endings.set(ending, (endings.get(ending) ?? 0) + times);
  }
  const served = callers - (endings.get('turned away') ?? 0);
  if (rate) figures.push([rate, (served * 1000) / elapsedMs]);
  const summary = [...endings].sort().map(([ending, times]) => `${count(times)} ${ending}`);
  const terms = figures.map(([name, value]) =>
    element('div', '', element('dt', '', name), element('dd', '', count(value))),
  );
  return [
    element('p', `verdict ${correct ? 'correct' : 'wrong'}`, correct ? 'Correct' : 'Wrong'),
    element('dl', '', ...terms),
    element('p', 'endings', summary.join('\n')),
  ];
}

async function run(article) {
  const { incident, rate } = article.parentElement.dataset;
  const findings = article.querySelector('.findings');
  const entries = [];
  let startedAt;
  const draw = (elapsed) =>
    drawTimeline(article.querySelector('.timeline'), entries, startedAt, elapsed);
  let ticker;
  let result;
  findings.replaceChildren(element('p', 'verdict', 'Running'));
  try {
    for await (const line of linesOf({ incident, variant: article.dataset.variant })) {
      if (line.type === 'error') throw new Error(line.message);
      if (line.type === 'started') {
        // The browser's clock need not agree with the instances'.
        const seenAt = performance.now();
        startedAt = line.at;
        ticker = setInterval(() => draw(performance.now() - seenAt), 80);
      } else if (line.type === 'findings') {
        result = line;
      } else {
        entries.push(line);
      }
    }
    if (!result) throw new Error('The run ended with no result.');
    draw(result.elapsedMs);
    findings.replaceChildren(...describeFindings(result, entries, rate));
  } catch (error) {
    const verdict = element('p', 'verdict failed', 'Did not finish');
    findings.replaceChildren(verdict, element('p', 'endings', error.message));
  } finally {
    clearInterval(ticker);
  }
}

async function runInTurn(articles) {
  const buttons = document.querySelectorAll('button');
  for (const button of buttons) button.disabled = true;
  for (const article of articles) await run(article);
  for (const button of buttons) button.disabled = false;
}

for (const section of sections) {
  const articles = section.querySelectorAll('article');
  section.querySelector('.run-all').addEventListener('click', () => runInTurn(articles));
  for (const article of articles) {
    article.append(document.querySelector('#run').content.cloneNode(true));
    article.querySelector('.run').addEventListener('click', () => runInTurn([article]));
  }
}
addEventListener('hashchange', showIncident);
showIncident();
