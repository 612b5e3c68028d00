// Transfers as lanes on the charts' time line. Each lasts until the scheduler hears it end.

const LANE = { height: 21, bar: 16, most: 6 };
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
  const blocks = job.blocks[side.own_pool] ?? Object.values(job.blocks)[0] ?? [];
  const more = blocks.length > 3 ? " and more" : "";
  const what = `block${blocks.length > 1 ? "s" : ""} ${blocks.slice(0, 3).join(", ")}${more}`;
  const end = job.failed ? ", fails" : job.heard === undefined ? ", not ended" : "";
  const words = moves ? (job.request ? clipped(job.request, 70, 11.5) : what) + end : "";
  const room = widthOf(words) * 7 + 8;
  const beside = to + room <= axis.width ? [from, to + room] : [from - room, to];
  const inside = !moves || room <= to - from;
  const reach = inside ? [from, to] : beside;
  return { moves, from, to, words, inside, reach, failed: job.failed, races: racers.includes(job) };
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
