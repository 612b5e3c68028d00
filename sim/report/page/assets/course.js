// The section with the charts, and what pointing at them and clicking them does.

const chartWidth = (row) => (row.sides.length > 1 ? 640 : 1200);

// A short run would be blank beside a long one, so the long one's start is shown beside it.
function chartRows() {
  const sides = shownSides();
  if (sides.length < 2 || !sides[0].early) return [{ sides, span: "timeline", title: "Over time" }];
  const long = sides[0].last_step > sides[1].last_step ? sides[0] : sides[1];
  const until = `Over time: up to step ${number(long.early.last_step)}, on shared axes`;
  return [
    { sides, span: "early", title: until },
    { sides: [long], span: "timeline", title: "Over time: the whole of the longer run" },
  ];
}

function renderCourse() {
  const rows = shownSides().some(ran) ? chartRows() : [];
  const places = [];
  const panel = (side, row) => {
    const place = html("div", { class: "place" });
    if (ran(side)) places.push([place, side, row]);
    const save = html("button", { click: () => exportCharts(side, row) }, "Save charts");
    return html(
      "div",
      { class: "panel" },
      html("div", { class: "side-head" }, html("h3", {}, side.label), ran(side) && save),
      place,
      html("p", { class: "soft readout" }, !ran(side) && "It took no step."),
    );
  };
  holdingHeight("course", () => {
    fill(
      "course",
      rows.map((row) => [
        html("h2", {}, row.title),
        html(
          "div",
          { class: "columns" },
          row.sides.map((side) => panel(side, row)),
        ),
      ]),
    );
    const widths = places.map(([place, , row]) => widthIn(place, chartWidth(row)));
    for (const [index, [place, side, row]] of places.entries()) {
      const width = widths[index];
      place.append(asFigure(drawCharts(side, row, width), width, `${side.label}, over time`));
    }
  });
}

const bucketAt = ({ buckets, width }, step) =>
  buckets.find((bucket) => bucket.step <= step && step < bucket.step + width);
const isIdleIn = (timeline, step) =>
  timeline && step <= (timeline.last_step ?? step) && !bucketAt(timeline, step);

function amountsAt(timeline, step) {
  const bucket = bucketAt(timeline, step);
  if (!bucket) return `step ${number(step)}: nothing runs`;
  const amounts = present([
    `${timeline.width > 1 ? "up to " : ""}${counted(inUse(bucket), "block")} in use`,
    counted(bucket.preemptions, "preemption"),
    bucket.hit_tokens && `${percent(bucket.hit_tokens, bucket.prompt_tokens)} hits`,
    `${counted(bucket.zeroed, "page")} zeroed`,
  ]);
  return `${stepsName(bucket.step, bucket.step + timeline.width - 1)}: ${amounts.join(", ")}`;
}

// Pointing gives the numbers. A click goes to that step, or says why another is shown.
function chartTarget(side, row, axis, height) {
  const stepAt = (event) => {
    const box = event.target.getBoundingClientRect();
    const share = Math.max(0, (event.clientX - box.left) / box.width);
    const step = Math.min(axis.last - 1, Math.floor(axis.first + share * (axis.last - axis.first)));
    // Where many steps share a pixel, a drawn one among them is what was meant.
    const stop = Math.max(axis.first, nearestStop(step));
    return page.stops.includes(stop) && Math.abs(axis.x(stop) - axis.x(step)) < 2 ? stop : step;
  };
  const mousemove = (event) => {
    const readout = event.target.closest(".panel").querySelector(".readout");
    readout.textContent = sentence(amountsAt(side[row.span], stepAt(event)));
  };
  const click = (event) => {
    goTo(stepAt(event));
    byId(state.asked === null ? "stage" : "notice").scrollIntoView({ block: "start" });
  };
  return svg("rect", {
    x: CHART.left,
    width: axis.plot,
    height,
    class: "target",
    mousemove,
    click,
  });
}
