// The words around the figures: the outcome, its story and its evidence, and the facts.

const badge = (status, words) => html("span", { class: `badge ${status}` }, words);
const sentence = (words) => words[0].toUpperCase() + words.slice(1);
const note = (label, ...value) => html("p", {}, html("b", {}, `${sentence(label)}: `), value);
const linkTo = (words, click) => html("button", { class: "link", click }, words);

function renderStory() {
  const [side, finding] = [leadSide(), currentFinding()];
  const ifNone = {
    refused: side.refusal,
    unchecked: "part of what was asked for could not be looked at",
    clean: `${page.doc.name} has no finding`,
  };
  const title = finding
    ? [badge("findings", `error[${finding.kind}]`), finding.message]
    : [badge(side.status, side.status), ifNone[side.status]];
  const notes = [
    [...side.unchecked, ...page.doc.advice].map(([label, value]) => note(label, value)),
    !side.evidence &&
      !side.refusal &&
      !page.review &&
      note("kernels", "not run; ", html("code", {}, "--cross-check"), " runs them"),
    side.kernels.map(([label, value]) => note(label, value)),
    differenceNote(),
    finding &&
      html(
        "details",
        {},
        html("summary", {}, "Why it happens"),
        html("p", {}, `${finding.meaning} ${finding.cause}`),
        // Advice for this very deployment takes the place of the general remedy.
        page.doc.advice.length === 0 && note("remedy", finding.remedy),
      ),
  ];
  fill(
    "story",
    page.review && html("div", { class: "buttons" }, viewButtons()),
    page.findings.length > 1 && findingTabs(side),
    html("h2", {}, title),
    finding?.history.length > 0 && html("ol", { class: "plot" }, finding.history.map(storyCard)),
    finding && blame(finding),
    html("div", { class: "notes" }, notes),
  );
}

// The engine's line, and the address that it computed beside the right one.
function blame({ source, excerpt, address, addresses }) {
  if (!source && !excerpt && !address) return null;
  const lines = excerpt?.lines.map((words, place) => {
    const at = excerpt.first + place;
    const style = at === excerpt.blamed ? "blamed" : undefined;
    return html("li", { class: style }, html("span", {}, `${style ? "▸" : ""}${at}`), words);
  });
  const differs = addresses.length > 1;
  const places = addresses.map(([label, words], place) =>
    html(
      "div",
      { class: differs ? ["wrong", "right"][place] : undefined },
      html("b", {}, differs ? `${"✕✓"[place]} ${sentence(label)} address` : sentence(label)),
      words,
    ),
  );
  return html(
    "div",
    { class: "blame" },
    (source || lines) &&
      html(
        "div",
        {},
        source && note("source", html("code", {}, source)),
        lines && html("ol", { class: "excerpt" }, lines),
      ),
    address && html("div", { class: "addresses" }, places),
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
    const whose = finding.request && clipped(finding.request, 90);
    const words = present([finding.kind, whose, stepName(stepOf(finding)).toLowerCase()]);
    return html("button", about, words.join(", "));
  });
  const more =
    side.more_findings > 0 &&
    html("span", { class: "soft" }, `and ${number(side.more_findings)} more`);
  return html("div", { class: "buttons" }, tabs, more);
}

function differenceNote() {
  const { first_difference: first, sides } = page.doc;
  if (sides.length < 2 || (first === null && !layoutsDiffer())) return null;
  const link = (step) => linkTo(stepName(step).toLowerCase(), () => showDifference(step));
  const places = [
    layoutsDiffer() && ["in their layout, at ", link(START_UP)],
    first !== null && ["in what they do, at ", link(first)],
  ];
  const where = places[0] && places[1] ? [places[0], " and ", places[1]] : places[0] || places[1];
  return note(`where the ${page.review ? "two" : "designs"} differ`, where);
}

function markStory() {
  for (const card of document.querySelectorAll(".plot button")) {
    card.setAttribute(
      "aria-current",
      +card.dataset.first <= state.step && state.step <= +card.dataset.last,
    );
  }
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
        [...(side === leadSide() ? [] : side.kernels), ...side.facts].map(
          ([label, value], place, all) => [
            html("dt", {}, label !== all[place - 1]?.[0] && label),
            html("dd", {}, value),
          ],
        ),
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
    steps && ["Tab", "to a page, where ← → choose a slot"],
    steps && ["Enter", "that slot's history"],
    steps && ["Esc", "close it"],
  ].filter(Boolean);
  fill(
    "facts",
    html(
      "h2",
      {},
      page.doc.sides.some((side) => side.test_pool) ? "About the deployment" : "About the run",
    ),
    html("div", { class: "columns" }, panels),
    html("p", {}, "Replay: ", html("code", {}, page.doc.command)),
    html(
      "p",
      { class: "keys" },
      "Keys: ",
      keys.map(([key, does]) => [html("kbd", {}, key), ` ${does}. `]),
    ),
  );
}
