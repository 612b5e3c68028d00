// The document that kvsan wrote, and where in it the reader is.

const START_UP = -1;

const page = { doc: null, stops: [], findings: [] };
const state = { step: START_UP, finding: 0, view: "both", slot: null };

async function loadDocument() {
  const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (c) =>
    c.charCodeAt(0),
  );
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const doc = (page.doc = await new Response(stream).json());
  for (const [index, side] of doc.sides.entries()) {
    side.index = index;
    side.frameAt = new Map(side.frames.map((frame) => [frame.step, frame]));
  }
  const steps = new Set(doc.sides.flatMap((side) => [...side.frameAt.keys()]));
  page.stops = [START_UP, ...[...steps].sort((a, b) => a - b)];
  page.findings = doc.sides[0].findings;
}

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
function viewOf(side, step, width) {
  const frame = side.frameAt.get(step) ?? side.frames.findLast((one) => one.step < step);
  const over = step !== START_UP && frame?.step !== step;
  const at = frame?.step ?? START_UP;
  const faults = side.findings.filter((finding) => stepOf(finding) === at);
  return { side, frame, width, over, faults, notice: noticeFor(side, step, over) };
}

function noticeFor(side, step, over) {
  if (side.refusal)
    return page.doc.sides[0] === side
      ? "It refused to start, and took no step."
      : `Refused to start: ${side.refusal}`;
  if (!over) return null;
  if (side.last_step < 0) return "This run stopped at start-up.";
  if (step < side.last_step) return "This run is idle in this step.";
  const stopped = side.findings.some((finding) => finding.step === side.last_step);
  return `This run ${stopped ? "stopped at its finding, in" : "ended with"} step ${number(side.last_step)}.`;
}

function outcomeOf(side) {
  const mark = { clean: "✓", unchecked: "?" }[side.status] ?? "✕";
  return { style: side.status, words: `${mark} ${side.outcome}` };
}

function groupLabel(group) {
  return `${group.name} ${group.dtype}`;
}
