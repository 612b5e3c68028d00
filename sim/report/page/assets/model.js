// The document that kvsan wrote, and where in it the reader is.

const START_UP = -1;

// A review has a run for each of its faults, and any other page has one. `doc` is the one on show.
const page = { name: "", review: null, doc: null, stops: [START_UP], findings: [] };
// `asked` is a step that the reader chose and that is not drawn.
const state = { fault: 0, step: START_UP, asked: null, finding: 0, view: "both", slot: null };

async function loadDocument() {
  const packed = Uint8Array.from(atob(byId("data").textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const whole = await new Response(stream).json();
  Object.assign(page, { name: whole.name, review: whole.review ?? null });
  if (!page.review) openRun(whole);
}

function openRun(doc) {
  const sides = doc?.sides ?? [];
  for (const [index, side] of sides.entries()) {
    side.index = index;
    side.frameAt = new Map(side.frames.map((frame) => [frame.step, frame]));
  }
  const steps = new Set(sides.flatMap((side) => [...side.frameAt.keys()]));
  page.doc = doc;
  page.stops = [START_UP, ...[...steps].sort((a, b) => a - b)];
  page.findings = doc ? leadSide().findings : [];
}

// The page tells the story of this side's findings.
const leadSide = () => page.doc.sides[page.doc.lead];
const views = () => (page.doc?.sides.length > 1 ? ["both", "0", "1"] : ["both"]);
const currentFinding = () => page.findings[state.finding];
const stepOf = (finding) => finding.step ?? START_UP;
const stepName = (step) => (step === START_UP ? "Start-up" : `Step ${number(step)}`);
const stepsName = (first, last) =>
  last > first ? `steps ${number(first)}–${number(last)}` : `step ${number(first)}`;
const shownSides = () =>
  page.doc.sides.filter((side) => ["both", `${side.index}`].includes(state.view));
const ownPool = (side) => side.pools[side.own_pool];
const groupsOf = (side, pool) => side.pools[pool].groups;

function nearestStop(step) {
  const stops = step >= 0 && page.stops.length > 1 ? page.stops.slice(1) : page.stops;
  return stops.reduce((best, stop) =>
    Math.abs(stop - step) < Math.abs(best - step) ? stop : best,
  );
}

function layoutsDiffer() {
  return new Set(page.doc.sides.map((side) => JSON.stringify(side.pools))).size > 1;
}

// What one side shows at a step. A run that is over keeps its last frame, with a notice.
function viewOf(side, step) {
  const frame = side.frameAt.get(step) ?? side.frames.findLast((one) => one.step < step);
  const over = step !== START_UP && frame?.step !== step;
  const at = frame?.step ?? START_UP;
  const faults = side.findings.filter((finding) => stepOf(finding) === at);
  return { side, frame, over, faults, notice: noticeFor(side, step, over) };
}

function noticeFor(side, step, over) {
  if (side.refusal)
    return leadSide() === side
      ? "It refused to start, and took no step."
      : `Refused to start: ${side.refusal}`;
  if (!over) return null;
  if (side.last_step < 0) return "This run stopped at start-up.";
  if (step < side.last_step) return "This run is idle in this step.";
  const stopped = side.findings.some((finding) => finding.step === side.last_step);
  return `This run ${stopped ? "stopped at its finding, in" : "ended with"} step ${number(side.last_step)}.`;
}

function outcomeOf(side) {
  if (side.caveat) return { style: "unchecked", words: `? ${side.outcome}, with a caveat` };
  const mark = { clean: "✓", unchecked: "?" }[side.status] ?? "✕";
  return { style: side.status, words: `${mark} ${side.outcome}` };
}

function groupLabel(group) {
  return `${group.name} ${group.dtype}`;
}
