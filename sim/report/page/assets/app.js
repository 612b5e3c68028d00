// The page itself: its controls, its keys, and drawing it all again when the state changes.

function update(changes) {
  Object.assign(state, changes);
  render();
  remember();
}

function stopFor(step) {
  const stop = nearestStop(step);
  return { step: stop, asked: stop === step ? null : step };
}

const goTo = (step) => update(stopFor(step));

function stepBy(stops) {
  const place = page.stops.indexOf(state.step) + stops;
  goTo(page.stops[Math.max(0, Math.min(page.stops.length - 1, place))]);
}

function storySteps() {
  const finding = currentFinding();
  return finding ? [...finding.history.map((event) => event.last_step), stepOf(finding)] : [];
}

function alongStory(forwards) {
  const steps = storySteps()
    .map(nearestStop)
    .sort((a, b) => a - b);
  goTo(
    (forwards
      ? steps.find((step) => step > state.step)
      : steps.findLast((step) => step < state.step)) ?? state.step,
  );
}

const showFinding = (place) => update({ finding: place, ...stopFor(stepOf(page.findings[place])) });
const showDifference = (step) => update({ view: "both", ...stopFor(step) });

function showView(view) {
  const isShown = ["both", `${state.slot?.side}`].includes(view);
  update({ view, slot: isShown ? state.slot : null });
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

function viewButtons() {
  const choices = views().length > 1 ? views() : [];
  return [
    choices.map((view) =>
      html(
        "button",
        { "data-view": view, click: () => showView(view) },
        page.doc.sides[view]?.label ?? "Both",
      ),
    ),
    hasFigure() && html("button", { click: exportStep }, "Save SVG"),
  ];
}

function renderMasthead() {
  fill(
    "masthead",
    html("h1", {}, page.name),
    html("p", {}, page.review ? `The base is ${page.review.base}.` : page.doc.description),
    html(
      "div",
      { class: "buttons" },
      !page.review && viewButtons(),
      html("button", { title: "Light or dark", click: switchTheme }, "Theme"),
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
  const input = (event) => {
    travel.held = true;
    goTo(page.stops[event.target.value]);
  };
  const slider = { type: "range", min: 0, max: last, "aria-label": "step", input, change: letGo };
  fill(
    "transport",
    html("button", { "aria-label": "previous step", click: () => stepBy(-1) }, "←"),
    html("output", { "aria-live": "polite" }),
    html("button", { "aria-label": "next step", click: () => stepBy(1) }, "→"),
    html("div", { class: "track" }, ticks, html("input", slider)),
    html("span", { class: "soft hint" }, "Click a slot for its history"),
    currentFinding() &&
      html(
        "button",
        { class: "fault", "aria-label": "to the finding", click: () => showFinding(state.finding) },
        "✕",
        html("span", { class: "hint" }, " To the finding"),
      ),
  );
}

// The parts that do not change with the step are drawn again only when their subject does.
const drawnFor = new Map();

function renderOnce(part, ...subject) {
  if (drawnFor.get(part) !== `${subject}`) part();
  drawnFor.set(part, `${subject}`);
}

function renderRun() {
  // With no step to show, the charts are the page.
  byId("run").classList.toggle("charts-first", page.stops.length === 1);
  renderOnce(renderStory, state.fault, state.finding);
  renderOnce(renderTransport, state.fault, state.finding);
  renderOnce(renderFacts, state.fault, state.view);
  renderStage();
  renderCourse();
  markStory();
  for (const button of document.querySelectorAll("[data-view]"))
    button.setAttribute("aria-pressed", button.dataset.view === state.view);
  const slider = document.querySelector("#transport input");
  slider.value = page.stops.indexOf(state.step);
  slider.setAttribute("aria-valuetext", stepName(state.step));
  document.querySelector("#transport output").textContent = stepName(state.step);
}

function render() {
  keepingFocus(() => {
    if (page.review) renderOnce(renderReview, state.fault);
    byId("run").hidden = !page.doc;
    byId("transport").hidden = page.stops.length === 1;
    if (page.doc) renderRun();
    renderHistory();
  });
  // Whatever the step bar and a history cover can still be scrolled into view.
  document.documentElement.style.setProperty("--dock", `${byId("dock").offsetHeight}px`);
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
  escape: () => closeHistory(true),
};

function onKey(event) {
  const act = KEYS[event.key.toLowerCase()];
  // Many keyboards type a bracket with Alt or AltGr.
  const shortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key);
  if (!act || shortcut || event.metaKey || !(page.doc || act === switchTheme)) return;
  event.preventDefault();
  travel.held = event.repeat;
  act();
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
  history.scrollRestoration = "manual";
  renderMasthead();
  followLink();
  addEventListener("keydown", onKey);
  for (const name of ["keyup", "pointerup"]) addEventListener(name, letGo);
  addEventListener("hashchange", followLink);
  // A phone's height changes as it scrolls, and no figure depends on that.
  drawnFor.set(render, `${innerWidth}`);
  addEventListener("resize", () => renderOnce(render, innerWidth));
  document.body.dataset.ready = "";
}

main().catch((error) => {
  const words = `This page could not be drawn. It needs a browser from 2024 or later. (${error})`;
  document.querySelector("main").replaceChildren(html("p", {}, words));
  throw error;
});
