// The page itself: its controls, its keys, and drawing it all again when the state changes.

const sideBySide = () => shownSides().length > 1;
const figureWidth = () => (sideBySide() || innerWidth <= 900 ? 640 : 760);
const chartWidth = () => (sideBySide() || innerWidth <= 900 ? 640 : 1200);

function goTo(step) {
  state.step = nearestStop(step);
  render();
}

function stepBy(stops) {
  const place = page.stops.indexOf(state.step) + stops;
  goTo(page.stops[Math.max(0, Math.min(page.stops.length - 1, place))]);
}

function storySteps() {
  const finding = currentFinding();
  return finding ? [...finding.history.map((event) => event.last_step), stepOf(finding)] : [];
}

function alongStory(forwards) {
  const steps = storySteps().sort((a, b) => a - b);
  goTo(
    (forwards
      ? steps.find((step) => step > state.step)
      : steps.findLast((step) => step < state.step)) ?? state.step,
  );
}

function showFinding(place) {
  state.finding = place;
  renderStory();
  renderTransport();
  goTo(stepOf(currentFinding()));
}

function showDifference(step) {
  state.view = "both";
  goTo(step);
}

function showView(view) {
  state.view = view;
  if (!shownSides().some((side) => side.index === state.slot?.side)) state.slot = null;
  render();
}

const views = () => (page.doc.sides.length > 1 ? ["both", "0", "1"] : ["both"]);

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

function renderMasthead() {
  const choices = views().length > 1 ? views() : [];
  fill(
    "masthead",
    html("h1", {}, page.doc.name),
    html("p", {}, page.doc.description),
    html(
      "div",
      { class: "buttons" },
      choices.map((view) =>
        html(
          "button",
          { "data-view": view, click: () => showView(view) },
          page.doc.sides[view]?.label ?? "Side by side",
        ),
      ),
      hasFigure() && html("button", { click: exportStep }, "Save SVG"),
      html("button", { click: switchTheme }, "Light / dark"),
    ),
  );
}

const hasFigure = () => page.doc.sides.some(ownPool);

function renderTransport() {
  const last = page.stops.length - 1;
  const marks = new Map(storySteps().map((step) => [step, ["●", ""]]));
  if (page.doc.first_difference !== null && !marks.has(page.doc.first_difference))
    marks.set(page.doc.first_difference, ["≠", ""]);
  for (const finding of page.findings) marks.set(stepOf(finding), ["✕", "fault"]);
  const ticks = [...marks].map(([step, [sign, style]]) =>
    html(
      "span",
      {
        class: style,
        style: `--at: ${page.stops.indexOf(nearestStop(step)) / last}`,
        "aria-hidden": true,
      },
      sign,
    ),
  );
  const input = (event) => goTo(page.stops[event.target.value]);
  document.getElementById("transport").hidden = last === 0;
  fill(
    "transport",
    html("button", { "aria-label": "previous step", click: () => stepBy(-1) }, "←"),
    html("output", { "aria-live": "polite" }),
    html("button", { "aria-label": "next step", click: () => stepBy(1) }, "→"),
    html(
      "div",
      { class: "track" },
      ticks,
      html("input", { type: "range", min: 0, max: last, "aria-label": "step", input }),
    ),
    html("span", { class: "soft hint" }, "Click a slot for its history"),
    currentFinding() &&
      html("button", { click: () => showFinding(state.finding) }, "✕ To the finding"),
  );
}

function renderStage() {
  const width = figureWidth();
  const shown = shownSides().map((side) => viewOf(side, state.step, width));
  const figures = drawFigures(shown);
  document.getElementById("stage").hidden = !hasFigure();
  fill(
    "stage",
    shown.map((view, place) =>
      html(
        "article",
        { class: view.over ? "side over" : "side" },
        sideHead(view.side, view.notice),
        asFigure(figures[place], width, `${view.side.label}, ${stepName(state.step)}`),
        eventList(view),
      ),
    ),
  );
}

function renderCourse() {
  const width = chartWidth();
  const panels = shownSides().map((side) =>
    html(
      "div",
      { class: "panel" },
      html(
        "div",
        { class: "side-head" },
        html("h3", {}, side.label),
        ran(side) && html("button", { click: () => exportCharts(side) }, "Save charts"),
      ),
      ran(side)
        ? asFigure(drawCharts(side, width), width, `${side.label}, over time`)
        : html("p", { class: "soft" }, "It took no step."),
    ),
  );
  fill(
    "course",
    shownSides().some(ran) && [
      html("h2", {}, "Over time"),
      html("div", { class: "columns" }, panels),
    ],
  );
}

let factsShownFor = null;

function render() {
  const focused = document.activeElement?.id;
  renderStage();
  renderCourse();
  if (state.view !== factsShownFor) renderFacts();
  factsShownFor = state.view;
  renderHistory();
  markStory();
  for (const button of document.querySelectorAll("[data-view]"))
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
  const slider = document.querySelector("#transport input");
  slider.value = page.stops.indexOf(state.step);
  slider.setAttribute("aria-valuetext", stepName(state.step));
  document.querySelector("#transport output").textContent = stepName(state.step);
  if (focused) document.getElementById(focused)?.focus();
}

const KEYS = {
  arrowleft: () => stepBy(-1),
  arrowright: () => stepBy(1),
  home: () => stepBy(-Infinity),
  end: () => stepBy(Infinity),
  "[": () => alongStory(false),
  "]": () => alongStory(true),
  f: () => currentFinding() && showFinding(state.finding),
  d: () => page.doc.sides.length > 1 && showDifference(page.doc.first_difference ?? START_UP),
  v: () => showView(views()[(views().indexOf(state.view) + 1) % views().length]),
  t: switchTheme,
  escape: () => chooseSlot(null),
};

function onKey(event) {
  const act = KEYS[event.key.toLowerCase()];
  // Many keyboards type a bracket with Alt or AltGr.
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key);
  if (!act || shortcut || event.metaKey) return;
  event.preventDefault();
  act();
}

// A link may end in #step=3, #view=0 or both, joined by &.
function followLink() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const firstStep = page.doc.sides[0].refusal ? START_UP : (page.stops[1] ?? START_UP);
  const opening = currentFinding() ? stepOf(currentFinding()) : firstStep;
  const step = Number.parseInt(asked.get("step"));
  state.view = views().includes(asked.get("view")) ? asked.get("view") : "both";
  goTo(Number.isNaN(step) ? opening : step);
}

async function main() {
  await loadDocument();
  document.body.append(
    svg(
      "svg",
      { class: "figure", width: 0, height: 0, style: "position: absolute", "aria-hidden": true },
      patterns(),
    ),
  );
  // With no step to show, the charts are the page.
  if (page.stops.length === 1)
    document.getElementById("stage").before(document.getElementById("course"));
  renderMasthead();
  renderStory();
  renderTransport();
  followLink();
  addEventListener("keydown", onKey);
  addEventListener("hashchange", followLink);
  document.body.dataset.ready = "";
}

main().catch((error) => {
  fill(
    "story",
    html(
      "p",
      {},
      `This page could not be drawn. It needs a browser from 2024 or later. (${error})`,
    ),
  );
  throw error;
});
