// Transfers as lanes on the charts' time line. Each lasts until the scheduler hears it end.

const LANE = { height: 21, bar: 16, most: 6 };
// A job names no more blocks than this, however many it moves.
const BLOCKS_NOTED = 64;
const TRANSFERS = ["load", "store"];

function drawLanes(side, axis) {
  const jobs = side.jobs.filter((job) => axis.first <= job.step && job.step < axis.last);
  const transfers = jobs.filter((job) => TRANSFERS.includes(job.verb));
  if (!transfers.length) return null;
  const racers = racersIn(side.findings, jobs);
  const lanes = ["rows", "zero", "copy", ...TRANSFERS].flatMap((verb) =>
    packed(
      jobs.filter((job) => job.verb === verb).map((job) => barOf(job, side, axis, racers)),
      verb,
    ),
  );
  const hidden = jobs.length - sum(lanes.map((lane) => lane.bars.length));
  const remarks = present([
    side.drawn_whole ? `${number(transfers.length)} in all` : "only those of the drawn steps",
    hidden > 0 && `${number(hidden)} without a lane`,
  ]);
  const head = headed(0, "Transfers", remarks.join(", "), axis.width - CHART.right);
  const top = CHART.head - 2 + head.extra;
  const drawn = lanes.map(({ verb, bars }, place) =>
    moved(
      0,
      top + place * LANE.height,
      verb !== lanes[place - 1]?.verb && [
        line(0, -2.5, axis.x(axis.last), -2.5, "rule"),
        text(0, 12, verb, "small soft"),
      ],
      bars.map(drawBar),
    ),
  );
  const height = top + lanes.length * LANE.height;
  return { node: svg("g", { class: "lanes" }, head.node, drawn), height, plotted: [top, height] };
}

// A bar's words stand in it, or else beside it. `reach` is all the room that it takes.
function barOf(job, side, axis, racers) {
  const moves = TRANSFERS.includes(job.verb);
  const stop = moves ? Math.max(job.heard ?? axis.end, job.step + 0.5) : job.step + 1;
  const from = axis.x(job.step);
  const to = Math.max(from + 2, axis.x(stop) - 1);
  const bar = { moves, from, to, failed: job.failed, races: racers.includes(job) };
  for (const words of moves ? namesOf(job, side) : []) {
    const room = widthOf(words) * 7 + 8;
    if (room <= to - from) return { ...bar, words, inside: true, reach: [from, to] };
    if (to + room <= axis.width) return { ...bar, words, reach: [from, to + room] };
    if (from - room >= CHART.left) return { ...bar, words, reach: [from - room, to] };
  }
  return { ...bar, reach: [from, to] };
}

// What a transfer may be called, the longest first. A connector's names no request.
function namesOf(job, side) {
  const blocks = job.blocks[side.own_pool] ?? Object.values(job.blocks)[0] ?? [];
  const listed = `block${blocks.length === 1 ? "" : "s"} ${blocks.join(", ")}`;
  const isWhole = blocks.length < BLOCKS_NOTED;
  const names = job.request
    ? [clipped(job.request, 70, 11.5)]
    : present([blocks.length < 7 && listed, isWhole && counted(blocks.length, "block")]);
  const end = job.failed ? ", fails" : job.heard === undefined ? ", not ended" : "";
  return [...names.map((name) => name + end), ...names];
}

function packed(bars, verb) {
  const lanes = [];
  for (const bar of bars) {
    const isFree = (lane) => !bar.moves || lane.bars.at(-1).reach[1] <= bar.reach[0];
    const lane = lanes.find(isFree);
    if (lane) lane.bars.push(bar);
    else if (lanes.length < LANE.most || bar.races) lanes.push({ verb, bars: [bar] });
  }
  return lanes;
}

function drawBar({ moves, from, to, words, inside, reach, failed, races }) {
  const shape = moves ? (failed ? "job dashed" : "bars") : "area";
  const [x, style] = inside
    ? [(from + to) / 2, `middle ${failed ? "" : "inverse"}`]
    : reach[0] < from
      ? [from - 5, "end haloed"]
      : [to + 5, "haloed"];
  return svg(
    "g",
    { class: moves ? "transfer" : undefined },
    rect(from, 0, to - from, LANE.bar, shape, 3),
    races && rect(from, 0, to - from, LANE.bar, "culprit", 3),
    words && text(x, 12, words, `small ${style}`),
  );
}
