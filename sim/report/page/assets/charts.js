// A run over time: pool use by group, preemptions, hit rate, zeroing and transfers.
// A row of charts is {sides, span}. Its sides share their axes, and `span` names their timeline.
// Counts are summed from the start, so that no unit depends on how many steps share a bucket.

const CHART = { left: 54, right: 8, head: 22, gap: 12 };

const ran = (side) => side.timeline.buckets.length > 0;
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;
const inUse = (bucket) => sum(bucket.in_use);
const hitRate = (bucket) => (100 * bucket.hit_tokens) / (bucket.prompt_tokens || 1);

function axisOf(side, row, width) {
  const charted = row.sides.filter(ran);
  const first = Math.min(...charted.map((one) => one.first_step));
  const last = Math.max(...charted.map((one) => one[row.span].last_step ?? one.last_step)) + 1;
  const plot = width - CHART.left - CHART.right;
  const x = (step) =>
    CHART.left + (plot * Math.max(0, Math.min(step, last) - first)) / (last - first);
  const { buckets, width: stride } = side[row.span];
  const peakOf = (values) => Math.max(...charted.flatMap((one) => values(one[row.span].buckets)));
  const end = Math.min(last, side.last_step + 1);
  return { first, last, end, buckets, stride, width, plot, x, peakOf, charted };
}

function drawCharts(side, row, width) {
  const axis = axisOf(side, row, width);
  const total = (key) => sum(axis.buckets.map((bucket) => bucket[key]));
  const when = axis.end > side.last_step ? "in all" : `by step ${number(axis.end - 1)}`;
  const count = (title, key) =>
    areaChart(title, total(key) ? `${number(total(key))} ${when}` : "none", axis, (buckets) => {
      let reached = 0;
      return buckets.map((bucket) => (reached += bucket[key]));
    });
  const rate = side.prefix_caching
    ? `${percent(total("hit_tokens"), total("prompt_tokens"))} of prompt tokens`
    : "prefix caching is off";
  const charts = present([
    poolChart(side, axis),
    count("Preemptions so far", "preemptions"),
    areaChart("Prefix hit rate, %", rate, axis, (buckets) => buckets.map(hitRate), true),
    count("Pages zeroed so far", "zeroed"),
    drawLanes(side, axis),
  ]);
  const isOnAxis = (step) => step !== null && axis.first <= step && step < axis.last;
  const faults = [...new Set(side.findings.map((finding) => finding.step))].filter(isOnAxis);
  const marks = faults.map((step) => [step, "alarm"]);
  const now = state.asked ?? state.step;
  if (isOnAxis(now) && !faults.includes(now)) marks.push([now, "cursor"]);
  let y = 0;
  const placed = charts.map(({ node, height, plotted }) => {
    const lines = marks.map(
      ([step, style]) =>
        plotted && line(axis.x(step + 0.5), plotted[0], axis.x(step + 0.5), plotted[1], style),
    );
    y += height + CHART.gap;
    return moved(0, y - height - CHART.gap, lines, node);
  });
  y += 4;
  const node = svg(
    "g",
    { class: "charts" },
    placed,
    moved(0, y, drawSteps(axis)),
    faults
      .filter((step, place) => !place || Math.abs(axis.x(step) - axis.x(faults[place - 1])) > 12)
      .map((step) => text(axis.x(step + 0.5), y + 2, "✕", "bad middle haloed")),
    chartTarget(side, row, axis, y + 22),
  );
  return { node, height: y + 22 };
}

// Groups of one kind and format share a curve, or a deep hybrid would have dozens.
function poolCurves(side) {
  const curves = new Map();
  const { groups } = ownPool(side);
  for (const [index, group] of groups.entries()) {
    const name = groups.length > 3 ? `${group.kind} ${group.dtype}` : groupLabel(group);
    curves.set(name, curves.get(name) ?? { name, index, columns: [] });
    curves.get(name).columns.push(index);
  }
  return [...curves.values()].map((curve) => ({
    ...curve,
    of: (bucket) => sum(curve.columns.map((column) => bucket.in_use[column])),
  }));
}

function poolChart(side, axis) {
  const peak = Math.max(0, ...axis.buckets.map(inUse));
  const largest = Math.max(...axis.charted.map((one) => ownPool(one).num_blocks - 1));
  const top = Math.min(largest, roundedUp(axis.peakOf((buckets) => buckets.map(inUse))));
  const pool = Object.keys(side.pools).length > 1 ? `, ${side.own_pool} pool` : "";
  const size = `${side.test_pool ? "a test pool of " : ""}${number(ownPool(side).num_blocks - 1)}`;
  const frame = chartFrame(
    `Blocks in use${pool}`,
    `peak ${number(peak)} of ${size}`,
    top,
    100,
    axis,
  );
  const outline = (of) => stairs(axis.buckets.map(of), axis, frame.y, true);
  let [x, y] = [CHART.left, frame.plotted[1] + 14];
  const key = (mark, name) => {
    const room = 40 + name.length * 6.4;
    if (x + room - 10 > axis.width) [x, y] = [CHART.left, y + LINE];
    x += room;
    return moved(x - room, y, mark, text(27, 4, name, "small"));
  };
  const curves = poolCurves(side).map((curve, place) => {
    const style = `curve n${place % 6}`;
    const path = svg("path", { d: outline(curve.of), class: style });
    return hued(curve.index, path, key(line(0, 0, 22, 0, style), curve.name));
  });
  const node = [
    frame.node,
    svg("path", { d: `${outline(inUse)}V${frame.y(0)}Z`, class: "area" }),
    curves,
    curves.length > 1 && key(rect(0, -6, 22, 12, "area"), "all"),
    drawEnd(side, axis, frame),
  ];
  return { node, height: y + 6, plotted: frame.plotted };
}

// Where the other run goes on, this says why this one's chart does not.
function drawEnd(side, axis, frame) {
  const [left, right] = [axis.x(axis.end), axis.x(axis.last)];
  const stopped = side.findings.some((finding) => finding.step === side.last_step);
  const words = stopped ? "stopped at its finding" : "the run is over";
  const middle = (frame.plotted[0] + frame.plotted[1]) / 2 - 8;
  return right - left > 140 && text((left + right) / 2, middle, words, "small soft middle");
}

// An idle engine has no buckets. It holds nothing then, but a sum stays where it is.
function stairs(values, axis, y, dropsWhenIdle) {
  const treads = axis.buckets.map((bucket, place) => {
    const end = Math.min(bucket.step + axis.stride, axis.end);
    const next = axis.buckets[place + 1]?.step ?? axis.end;
    const idle = next > end ? `${dropsWhenIdle ? `V${y(0)}` : ""}H${axis.x(next).toFixed(1)}` : "";
    return `V${y(values[place]).toFixed(1)}H${axis.x(end).toFixed(1)}${idle}`;
  });
  return `M${axis.x(axis.buckets[0]?.step ?? axis.first)} ${y(0)}${treads.join("")}`;
}

function areaChart(title, note, axis, values, isRate = false) {
  const peak = axis.peakOf(values);
  if (!(peak > 0)) {
    const head = headed(0, title, note, axis.width - CHART.right);
    return { node: head.node, height: 10 + head.extra };
  }
  const frame = chartFrame(title, note, roundedUp(peak), 44, axis);
  const d = `${stairs(values(axis.buckets), axis, frame.y, isRate)}V${frame.y(0)}Z`;
  const node = [frame.node, svg("path", { d, class: "bars" })];
  return { node, height: frame.plotted[1], plotted: frame.plotted };
}

function chartFrame(title, note, top, height, axis) {
  const head = headed(0, title, note, axis.width - CHART.right);
  const plotted = [0, height].map((offset) => CHART.head + head.extra + offset);
  const y = (value) => plotted[1] - (height * value) / (top || 1);
  const ticks = height > 50 && top % 2 === 0 ? [top, top / 2, 0] : [top, 0];
  const label = (value) => (value >= 1e6 ? `${value / 1e6}M` : number(value));
  const rules = ticks.map((value) => [
    line(CHART.left, y(value), CHART.left + axis.plot, y(value), "rule"),
    text(CHART.left - 5, y(value) + 4, label(value), "tick tiny soft end"),
  ]);
  return { node: [head.node, rules], y, plotted };
}

function roundedUp(value, factors = [1, 2, 3, 4, 5, 6, 8, 10]) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return factors.map((factor) => factor * unit).find((round) => round >= value);
}

function drawSteps(axis) {
  const most = Math.min(10, axis.plot / (30 + number(axis.last).length * 6.5));
  const pitch = roundedUp((axis.last - axis.first) / most, [1, 2, 5, 10]);
  const ticks = range(Math.ceil(axis.first / pitch), Math.ceil(axis.last / pitch))
    .map((tick) => tick * pitch)
    .filter((step) => axis.x(step + 0.5) < axis.width - number(step).length * 3.3);
  return [
    line(CHART.left, 0, CHART.left + axis.plot, 0, "rule"),
    text(0, 18, "STEP", "heading"),
    ticks.map((step) => [
      line(axis.x(step + 0.5), 0, axis.x(step + 0.5), 5, "rule"),
      text(axis.x(step + 0.5), 18, number(step), "tick small soft middle"),
    ]),
  ];
}
