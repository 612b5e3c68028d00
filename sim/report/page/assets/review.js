// A review: its verdict, its faults by standing, and what else the change does or leaves untried.

const STANDINGS = {
  new: { title: "New", badge: "findings" },
  fixed: { title: "Fixed", badge: "clean" },
  existing: { title: "Already there", badge: "" },
};
// More old faults than this are folded away, so that they do not drown a new one.
const FAULTS_UNFOLDED = 2;

function openFault(place) {
  const fault = page.review.faults[place];
  openRun(fault?.run ?? null);
  const finding = page.findings.findIndex((one) => one.kind === fault.kind);
  Object.assign(state, { fault: place, finding: Math.max(0, finding), view: "both", slot: null });
}

function showFault(place) {
  openFault(place);
  update(stopFor(openingStep()));
  byId("story").scrollIntoView({ block: "start" });
  byId("story").querySelector("button").focus({ preventScroll: true });
}

function renderReview() {
  const { status, headline, faults, behaviour, unreached, notes, command } = page.review;
  const groups = Object.keys(STANDINGS).map((standing) => {
    const cards = faults.map(
      (fault, place) => fault.standing === standing && faultCard(fault, place),
    );
    const count = present(cards).length;
    const title = html("h3", {}, `${STANDINGS[standing].title}: ${count ? number(count) : "none"}`);
    const list = html("ol", { class: "faults" }, cards);
    if (standing === "new" || count <= FAULTS_UNFOLDED) return [title, count > 0 && list];
    const open = state.fault > 0 && faults[state.fault].standing === standing ? "" : undefined;
    return html("details", { open }, html("summary", {}, title), list);
  });
  const asides = present([
    behaviour.length && behaviourTable(behaviour),
    unreached.length && unreachedList(unreached),
  ]);
  byId("review").hidden = false;
  fill(
    "review",
    html(
      "div",
      { class: "panel" },
      html("h2", {}, badge(status, status), headline),
      notes.map(([label, value]) => note(label, value)),
      groups,
      command && note("command", html("code", {}, command)),
    ),
    asides.length && html("div", { class: "columns" }, asides),
  );
}

function faultCard(fault, place) {
  const standing = STANDINGS[fault.standing];
  const isShown = fault.run && place === state.fault;
  const about = { id: `fault-${place}`, "aria-pressed": isShown, click: () => showFault(place) };
  return html(
    "li",
    { class: isShown ? "shown" : undefined },
    html("p", {}, badge(standing.badge, fault.kind), " ", html("b", {}, fault.message)),
    fault.source && note("source", html("code", {}, fault.source)),
    fault.reaches && note("changed lines reached", html("code", {}, fault.reaches)),
    fault.replay && note("replay", html("code", { class: "command" }, fault.replay)),
    fault.run && html("button", about, isShown ? "Shown below" : "Step through it"),
  );
}

function behaviourTable(rows) {
  const heads = ["", "Base", "Change"].map((words) => html("th", { scope: "col" }, words));
  const body = rows.map(([name, base, change]) =>
    html(
      "tr",
      { class: base === change ? undefined : "differs" },
      html("th", { scope: "row" }, `${base === change ? "" : "≠ "}${name}`),
      html("td", {}, base),
      html("td", {}, change),
    ),
  );
  return html(
    "div",
    { class: "panel" },
    html("h3", {}, "Behaviour on a standard workload"),
    html("table", {}, html("thead", {}, html("tr", {}, heads)), html("tbody", {}, body)),
  );
}

function unreachedList(files) {
  const items = files.map(([file, ranges]) => {
    const lines = ranges.map(([first, last]) => span(first, last + 1));
    return html("li", {}, html("code", {}, file), ` ${lines.join(", ")}`);
  });
  return html(
    "div",
    { class: "panel" },
    html("h3", {}, "Changed lines that no case reached"),
    html("ul", { class: "unreached" }, items),
  );
}
