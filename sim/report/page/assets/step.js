// The step on show: each side's figure, and what happens in sentences.

const TAP = "Tap a slot for its history.";

const figureWidth = () => (shownSides().length > 1 ? 640 : 760);

// A figure is as wide as its place, or is enlarged to fill it.
const widthIn = (place, most) =>
  Math.min(most, Math.floor(place.getBoundingClientRect().width) || most);

function renderStage() {
  byId("stage").hidden = !hasFigure();
  fill("notice", state.asked !== null && whyNotShown(state.asked));
  const shown = shownSides().map((side) => viewOf(side, state.step));
  const places = shown.map(() => html("div", { class: "place" }));
  holdingHeight("stage", () => {
    fill(
      "stage",
      shown.map((view, index) =>
        html(
          "article",
          { class: view.over ? "side over" : "side" },
          sideHead(view.side, view.notice),
          places[index],
          eventList(view),
        ),
      ),
    );
    const width = widthIn(places[0], figureWidth());
    for (const [index, figure] of drawFigures(shown, width).entries()) {
      const label = `${shown[index].side.label}, ${stepName(state.step)}`;
      const hint = shown[index].frame && html("p", { class: "soft tap" }, TAP);
      places[index].append(...present([asFigure(figure, width, label), hint]));
    }
  });
}

// Places are measured while they are empty, and a page that got shorter would scroll.
function holdingHeight(id, redraw) {
  const { style } = byId(id);
  style.minHeight = `${byId(id).offsetHeight}px`;
  redraw();
  style.minHeight = "";
}

function whyNotShown(step) {
  const sides = page.doc.sides.filter((side) => side.first_step <= step && step <= side.last_step);
  const isIdle = (side) =>
    side.drawn_whole || [side.timeline, side.early].some((one) => isIdleIn(one, step));
  const only = page.findings.length ? "only around its findings" : "only in its charts";
  const why = !sides.length
    ? `There is no step ${number(step)} in ${page.doc.sides.length > 1 ? "these runs" : "this run"}.`
    : sides.every(isIdle)
      ? `Nothing runs in step ${number(step)}: the engine is idle.`
      : `Step ${number(step)} is not drawn: to keep the page small, a long run is drawn ${only}.`;
  const instead = page.stops.length > 1 && ` ${stepName(state.step)} is the nearest that is drawn.`;
  const amounts = sides
    .filter((side) => !isIdle(side))
    .map((side) => html("span", {}, `${side.label}, ${amountsAt(side.timeline, step)}.`));
  return [html("b", {}, why, instead), amounts];
}

function sideHead(side, notice) {
  const { evidence } = side;
  const kind = evidence?.verdict === "confirmed" && evidence.is_kvsans ? "" : evidence?.verdict;
  return html(
    "div",
    { class: "side-head" },
    html("h3", {}, side.label),
    side.settings.map((setting) => html("code", { class: "soft" }, setting)),
    html(
      "span",
      { class: "badges" },
      evidence && badge(`evidence ${kind}`, evidence.words),
      badge(outcomeOf(side).style, outcomeOf(side).words),
    ),
    side.test_pool && html("p", { class: "soft" }, side.test_pool),
    present([side.caveat, notice]).map((words) => html("p", {}, words)),
  );
}

// An event that the other design's step lacks is marked with ≠.
function eventList(view) {
  const { frame, side } = view;
  if (!frame || view.over) return html("div");
  const key = (event) => `${event.pool} ${event.text}`;
  const other = page.doc.sides.find((one) => one !== side)?.frameAt.get(frame.step);
  const theirs = other && new Set(other.events.map(key));
  const items = frame.events.map((event) => {
    const faulty = view.faults.some((fault) => commits(event, fault));
    const differs = theirs && !theirs.has(key(event));
    return html(
      "li",
      { class: faulty ? "faulty" : differs ? "differs" : undefined },
      html("span", {}, faulty ? "✕" : differs ? "≠" : ""),
      html("span", { class: "verb" }, event.verb),
      html(
        "span",
        {},
        event.pool !== side.own_pool &&
          html(
            "b",
            {},
            `${event.pool} ${side.pools[event.pool]?.tier === "remote" ? "node" : "pool"} · `,
          ),
        event.text,
      ),
    );
  });
  const legend = items.some((item) => item.className === "differs") ? " · ≠ only on this side" : "";
  return html(
    "div",
    { class: "events" },
    html("h4", {}, `In this step${legend}`),
    items.length
      ? html("ol", {}, items)
      : html("p", { class: "soft" }, "Nothing happens to what is drawn."),
    frame.more_events > 0 && html("p", { class: "soft" }, `and ${number(frame.more_events)} more`),
  );
}

function commits(event, fault) {
  if (fault.kind === "stall") return event.verb === "stall";
  if (fault.kind === "wrong-input")
    return (
      event.verb === "input" && event.request === fault.request && event.position === fault.position
    );
  const verb = ["load", "store"].includes(event.verb) ? "fill" : event.verb;
  const same =
    event.request === undefined || (event.request === fault.request && event.group === fault.group);
  return (
    (event.pool === fault.pool || verb === "fill") && same && culpritVerbs(fault).includes(verb)
  );
}
