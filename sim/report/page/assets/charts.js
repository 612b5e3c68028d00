// The whole run over time: pool use by group, preemptions, hit rate and zeroing.

const CHART = { left: 46, right: 8, head: 22, gap: 10 };

const ran = (side) => side.timeline.buckets.length > 0;

// The sides that are shown share their axes, so that equal lengths mean equal amounts.
const charted = () => shownSides().filter(ran);
const sharedPeak = (of) => Math.max(...charted().flatMap((side) => side.timeline.buckets.map(of)));

function drawCharts(side, width) {
  const { buckets, width: stride } = side.timeline;
  const first = Math.min(...charted().map((one) => one.timeline.buckets[0].step));
  const last = Math.max(...charted().map((one) => one.last_step + 1));
  const plot = width - CHART.left - CHART.right;
  const axis = {
    first,
    last,
    end: side.last_step + 1,
    stride,
    plot,
    x: (step) => CHART.left + (plot * (Math.min(step, last) - first)) / (last - first),
  };
  const total = (key) => sum(buckets.map((bucket) => bucket[key]));
  const each = stride > 1 ? `in each ${number(stride)} steps` : "in each step";
  const rate = side.prefix_caching
    ? `${percent(total("hit_tokens"), total("prompt_tokens"))} of all prompt tokens`
    : "prefix caching is off";
  const charts = [
    poolChart(side, axis),
    barChart(
      `Preemptions ${each}`,
      `${number(total("preemptions"))} in all`,
      buckets,
      (one) => one.preemptions,
      axis,
    ),
    barChart(
      "Prefix hit rate, %",
      rate,
      buckets,
      (one) => (100 * one.hit_tokens) / (one.prompt_tokens || 1),
      axis,
      100,
    ),
    barChart(
      `Pages zeroed ${each}`,
      `${number(total("zeroed"))} in all`,
      buckets,
      (one) => one.zeroed,
      axis,
    ),
  ];
  let y = 0;
  const faults = side.findings.filter((finding) => finding.step !== null);
  const marks = faults.map((finding) => [finding.step, "alarm"]);
  if (first <= state.step && state.step < last && !faults.some((one) => one.step === state.step))
    marks.push([state.step, "cursor"]);
  const placed = charts.map(({ node, height, plotted }) => {
    const lines =
      plotted &&
      marks.map(([step, style]) =>
        line(axis.x(step + 0.5), CHART.head, axis.x(step + 0.5), CHART.head + plotted, style),
      );
    y += height + CHART.gap;
    return moved(0, y - height - CHART.gap, node, lines);
  });
  const node = svg(
    "g",
    { class: "charts" },
    placed,
    moved(0, y, drawSteps(axis)),
    faults.map((finding) => text(axis.x(finding.step + 0.5), y + 4, "✕", "bad middle haloed")),
    chartTarget(side, axis, y),
  );
  return { node, height: y + 38 };
}

const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

// Groups of one kind and format share a curve, or a deep hybrid would have dozens.
function poolCurves(side) {
  const curves = new Map();
  const { groups } = ownPool(side);
  for (const [index, group] of groups.entries()) {
    const name = groups.length > 4 ? `${group.kind} ${group.dtype}` : groupLabel(group);
    curves.set(name, curves.get(name) ?? { name, index, columns: [] });
    curves.get(name).columns.push(index);
  }
  return [...curves.values()].map((curve) => ({
    ...curve,
    of: (bucket) => sum(curve.columns.map((column) => bucket.in_use[column])),
  }));
}

function poolChart(side, axis) {
  const { buckets } = side.timeline;
  const size = ownPool(side).num_blocks - 1;
  const inUse = (bucket) => sum(bucket.in_use);
  const peak = Math.max(...buckets.map(inUse));
  const largest = Math.max(...charted().map((one) => ownPool(one).num_blocks - 1));
  const top = Math.min(largest, roundedUp(sharedPeak(inUse)));
  const [height, y] = [140, (value) => CHART.head + 100 * (1 - value / top)];
  const outline = (of) => `M${axis.x(buckets[0].step)} ${y(0)}${stairs(buckets, of, axis, y)}`;
  let x = CHART.left;
  const curves = poolCurves(side).map((curve, place) => {
    const style = `curve n${place % 6}`;
    const key = moved(x, 134, line(0, 0, 22, 0, style), text(27, 4, curve.name, "small"));
    x += 42 + curve.name.length * 6.2;
    return hued(curve.index, svg("path", { d: outline(curve.of), class: style }), key);
  });
  const node = [
    chartFrame(
      Object.keys(side.pools).length > 1 ? `Blocks in use in the ${side.own_pool} pool` : "Blocks in use",
      `peak ${number(peak)} of ${number(size)}`,
      top,
      100,
      axis,
    ),
    svg("path", { d: `${outline(inUse)}V${y(0)}Z`, class: "area" }),
    curves,
    curves.length > 1 && moved(x, 134, rect(0, -6, 22, 12, "area"), text(27, 4, "all", "small")),
  ];
  return { node, height, plotted: 100 };
}

// An idle engine has no buckets, and holds nothing.
function stairs(buckets, of, axis, y) {
  return buckets
    .map((bucket, place) => {
      const end = Math.min(bucket.step + axis.stride, axis.end);
      const idle =
        buckets[place + 1]?.step > end
          ? `V${y(0)}H${axis.x(buckets[place + 1].step).toFixed(1)}`
          : "";
      return `V${y(of(bucket)).toFixed(1)}H${axis.x(end).toFixed(1)}${idle}`;
    })
    .join("");
}

function barChart(title, note, buckets, of, axis, ceiling) {
  const peak = sharedPeak(of);
  if (!peak)
    return {
      node: [
        heading(0, title),
        text(CHART.left + axis.plot - 6, 11, note === "0 in all" ? "none" : note, "small soft end"),
      ],
      height: 12,
    };
  const top = Math.min(roundedUp(peak), ceiling ?? Infinity);
  const y = (value) => CHART.head + 44 * (1 - value / top);
  const bars = svg("path", {
    d: `M${axis.x(buckets[0].step)} ${y(0)}${stairs(buckets, of, axis, y)}V${y(0)}Z`,
    class: "bars",
  });
  return {
    node: [chartFrame(title, note, top, 44, axis), bars],
    height: CHART.head + 44,
    plotted: 44,
  };
}

function chartFrame(title, note, top, height, axis) {
  const right = CHART.left + axis.plot;
  return [
    heading(0, title),
    text(right - 6, 11, note, "small soft end"),
    [
      [top, CHART.head],
      [0, CHART.head + height],
    ].map(([value, y]) => [
      line(CHART.left, y, right, y, "rule"),
      text(CHART.left - 5, y + 4, number(value), "tiny soft end"),
    ]),
  ];
}

function roundedUp(value, factors = [1, 2, 3, 4, 5, 6, 8, 10]) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  return factors.map((factor) => factor * unit).find((round) => round >= value);
}

function drawSteps(axis) {
  const pitch = roundedUp((axis.last - axis.first) / 8, [1, 2, 5, 10]);
  const ticks = range(Math.ceil(axis.first / pitch), Math.ceil(axis.last / pitch))
    .map((tick) => tick * pitch)
    .filter(
      (step) =>
        axis.x(step + 0.5) < CHART.left + axis.plot + CHART.right - number(step).length * 3.3,
    );
  return [
    line(CHART.left, 0, CHART.left + axis.plot, 0, "rule"),
    text(0, 17, "STEP", "heading"),
    ticks.map((step) => [
      line(axis.x(step + 0.5), 0, axis.x(step + 0.5), 5, "rule"),
      text(axis.x(step + 0.5), 17, number(step), "small soft middle"),
    ]),
  ];
}

// Pointing gives the numbers, and a click goes to the nearest step that is drawn.
function chartTarget(side, axis, height) {
  const readout = text(CHART.left, height + 34, "", "small");
  const stepAt = (event) => {
    const box = event.target.getBoundingClientRect();
    const share = Math.max(0, (event.clientX - box.left) / box.width);
    return Math.min(axis.last - 1, Math.floor(axis.first + share * (axis.last - axis.first)));
  };
  const mousemove = (event) => {
    const step = stepAt(event);
    const bucket = side.timeline.buckets.find(
      (one) => one.step <= step && step < one.step + axis.stride,
    );
    const hits = bucket?.prompt_tokens
      ? `, ${percent(bucket.hit_tokens, bucket.prompt_tokens)} hits`
      : "";
    readout.textContent = bucket
      ? `${stepsName(bucket.step, bucket.step + axis.stride - 1)}: ${counted(sum(bucket.in_use), "block")}, ` +
        `${counted(bucket.preemptions, "preemption")}${hits}, ${number(bucket.zeroed)} zeroed`
      : `step ${number(step)}: ${step < axis.end ? "idle" : "this run is over"}`;
  };
  const click = (event) => {
    if (page.stops.length === 1) return;
    goTo(stepAt(event));
    document.getElementById("stage").scrollIntoView({ block: "nearest" });
  };
  return [
    readout,
    svg("rect", { x: CHART.left, width: axis.plot, height, class: "target", mousemove, click }),
  ];
}
