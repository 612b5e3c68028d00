// The words around the figures: the outcome and its story, each step's events, and the facts.

const badge = (status, words) => html("span", { class: `badge ${status}` }, words);
const sentence = (words) => words[0].toUpperCase() + words.slice(1);
const note = (label, ...value) => html("p", {}, html("b", {}, `${sentence(label)}: `), value);

function renderStory() {
  const [side] = page.doc.sides;
  const finding = currentFinding();
  const ifNone = {
    refused: side.refusal,
    unchecked: "part of what was asked for could not be looked at",
    clean: `${page.doc.name} has no finding`,
  };
  const title = finding
    ? [badge("findings", `error[${finding.kind}]`), finding.message]
    : [badge(side.status, side.status), ifNone[side.status]];
  const notes = [
    finding?.source && note("source", html("code", {}, finding.source)),
    [...side.unchecked, ...page.doc.advice].map(([label, value]) => note(label, value)),
    side.kernels.map(([label, value]) => note(label, value)),
    !side.verdict &&
      !side.refusal &&
      note("kernels", "not run; ", html("code", {}, "--cross-check"), " runs them"),
    differenceNote(),
    finding &&
      html(
        "details",
        {},
        html("summary", {}, "Why it happens"),
        html("p", {}, `${finding.meaning} ${finding.cause}`),
        note("remedy", finding.remedy),
      ),
  ];
  fill(
    "story",
    page.findings.length > 1 && findingTabs(side),
    html("h2", {}, title),
    finding?.history.length > 0 && html("ol", { class: "plot" }, finding.history.map(storyCard)),
    html("div", { class: "notes" }, notes),
  );
}

function storyCard(event, place, all) {
  const about = {
    "data-first": event.step,
    "data-last": event.last_step,
    click: () => goTo(event.last_step),
  };
  const mark =
    place === all.length - 1 && event.last_step >= currentFinding().step ? "✕" : `${place + 1} ·`;
  return html(
    "li",
    {},
    html(
      "button",
      about,
      html(
        "b",
        { class: mark === "✕" ? "fault" : undefined },
        `${mark} ${stepsName(event.step, event.last_step)}`,
      ),
      unbroken(event.message),
    ),
  );
}

// A browser would break the line inside a range such as 0-15.
function unbroken(words) {
  return html(
    "span",
    {},
    words
      .split(/(\d+-\d+)/)
      .map((part, place) => (place % 2 ? html("span", { class: "whole" }, part) : part)),
  );
}

function findingTabs(side) {
  const tabs = page.findings.map((finding, place) => {
    const about = {
      id: `finding-${place}`,
      "aria-pressed": place === state.finding,
      click: () => showFinding(place),
    };
    return html("button", about, `${finding.kind}, ${stepName(stepOf(finding)).toLowerCase()}`);
  });
  const more =
    side.more_findings > 0 &&
    html("span", { class: "soft" }, `and ${number(side.more_findings)} more`);
  return html("div", { class: "buttons" }, tabs, more);
}

function differenceNote() {
  const { first_difference: first, sides } = page.doc;
  if (sides.length < 2 || (first === null && !layoutsDiffer())) return null;
  const link = (step) =>
    html("button", { class: "link", click: () => showDifference(step) }, stepName(step).toLowerCase());
  const places = [
    layoutsDiffer() && ["in their layout, at ", link(START_UP)],
    first !== null && ["in what they do, at ", link(first)],
  ];
  const where = places[0] && places[1] ? [places[0], "; ", places[1]] : places[0] || places[1];
  return note("where the designs differ", where);
}

function markStory() {
  for (const card of document.querySelectorAll(".plot button")) {
    card.setAttribute(
      "aria-current",
      +card.dataset.first <= state.step && state.step <= +card.dataset.last,
    );
  }
}

function sideHead(side, notice) {
  const verdict = side.index > 0 && side.verdict ? `, kernels: ${side.verdict}` : "";
  return html(
    "div",
    { class: "side-head" },
    html("h3", {}, side.label),
    side.settings.map((setting) => html("code", { class: "soft" }, setting)),
    badge(outcomeOf(side).style, outcomeOf(side).words + verdict),
    notice && html("p", {}, notice),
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
        event.pool !== side.own_pool && html("b", {}, `${event.pool} node · `),
        event.text,
      ),
    );
  });
  const legend = items.some((item) => item.className === "differs")
    ? " · ≠ only in this design"
    : "";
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

function renderFacts() {
  const panels = shownSides().map((side) =>
    html(
      "div",
      { class: "panel" },
      page.doc.sides.length > 1 && html("h3", {}, side.label),
      html(
        "dl",
        {},
        [...side.kernels, ...side.facts].map(([label, value]) => [
          html("dt", {}, label),
          html("dd", {}, value),
        ]),
      ),
    ),
  );
  const [steps, paired] = [page.stops.length > 1, page.doc.sides.length > 1];
  const story = steps && page.findings.length > 0;
  const keys = [
    steps && ["← →", "step"],
    steps && ["Home End", "first and last"],
    story && ["[ ]", "along the story"],
    story && ["F", "the finding"],
    steps && paired && ["D", "where the designs differ"],
    paired && ["V", "one design or both"],
    ["T", "light or dark"],
    steps && ["Esc", "close a history"],
  ].filter(Boolean);
  fill(
    "facts",
    html("h2", {}, "About the run"),
    html("div", { class: "columns" }, panels),
    html("p", {}, "Replay: ", html("code", {}, page.doc.command)),
    html(
      "p",
      {},
      "Keys: ",
      keys.map(([key, does]) => [html("kbd", {}, key), ` ${does}. `]),
    ),
  );
}
