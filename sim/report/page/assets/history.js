// One slot's history: every entry of its block's log that touched the same bytes.

const FREED = {
  window: "runs on",
  finished: "finishes",
  preempted: "is preempted",
  aborted: "is aborted",
  failed: "fails to load",
  checkpoint: "has stored a checkpoint",
};

function chooseSlot(slot) {
  update({ slot });
  if (slot) revealSlot();
}

// The history must not cover the slot that it is about.
function revealSlot() {
  const marks = [...document.querySelectorAll("#stage .chosen")];
  const isInSight = (mark) => {
    const { top, bottom } = mark.getBoundingClientRect();
    return top >= 0 && bottom + 12 <= floorAt(mark);
  };
  if (!marks.length || marks.some(isInSight)) return;
  scrollBy(0, marks.at(-1).getBoundingClientRect().bottom + 24 - floorAt(marks.at(-1)));
}

function floorAt(mark) {
  const [own, panel] = [mark, byId("history")].map((one) => one.getBoundingClientRect());
  return own.right > panel.left && own.left < panel.right ? panel.top : panel.bottom;
}

function slotHistory({ side: index, pool, block, slot, slots }) {
  const side = page.doc.sides[index];
  const log = side.histories[`${pool}:${block}`] ?? { entries: [], since: 0 };
  const lines = [];
  for (const entry of log.entries) {
    const words = tellEntry(entry, groupsOf(side, pool)[entry.group], slot, slots);
    if (!words) continue;
    const last = entry.last_step ?? entry.step;
    const earlier =
      ["read", "masked"].includes(entry.verb) &&
      lines.slice(-4).findLast((one) => one.words === words);
    if (
      earlier &&
      earlier.last + 1 >= entry.step &&
      !lines.slice(lines.indexOf(earlier)).some((one) => one.verb === "write")
    ) {
      earlier.last = last;
    } else lines.push({ verb: entry.verb, words, first: entry.step, last });
  }
  return { lines, since: log.since };
}

// The entry's own slots that overlap the chosen one. Its group may divide the page otherwise.
function overlap(entry, group, slot, slots) {
  const low = Math.max(entry.low, Math.floor((slot * group.page_slots) / slots));
  return [low, Math.min(entry.high, Math.ceil(((slot + 1) * group.page_slots) / slots))];
}

function tellEntry(entry, group, slot, slots) {
  const who = entry.request;
  if (entry.verb === "zero") return "the block is zeroed";
  if (entry.verb === "spill") return `the zeroing of block ${entry.block} runs into the block`;
  if (entry.verb === "garbage") return `${who} leaves junk in it`;
  if (entry.verb === "allocate") return `${who} takes the block for ${groupLabel(group)}`;
  if (entry.verb === "hit") return `${who} finds the block in the prefix cache`;
  if (entry.verb === "free")
    return `${who} ${FREED[entry.cause] ?? entry.cause}, and gives up the block`;
  if (entry.verb === "land") return `a load leaves ${landed(entry, group, slot, slots)} in it`;
  const [low, high] = overlap(entry, group, slot, slots);
  if (low >= high) return null;
  if (entry.verb === "copy") {
    const whole = entry.high - entry.low === group.page_slots;
    return `${whole ? "" : "part of "}block ${entry.block} is copied onto ${whole ? "the block" : "it"}`;
  }
  const transfer = `${who ? `${who}'s` : "a"} ${entry.transfer}`;
  const other = entry.other ? `the ${entry.other} pool` : "a place outside the pool";
  if (entry.verb === "send") return `${transfer} sends it to ${other}`;
  const fills = entry.failed ? "fails to fill" : entry.other ? "fills" : "starts to fill";
  if (entry.verb === "fill") return `${transfer} ${fills} it from ${other}`;
  const positions = `position${high - low > 1 ? "s" : ""} ${span(entry.base + low, entry.base + high)}`;
  const what = group.kind === "mamba" ? `its state after ${entry.base + 1} tokens` : positions;
  if (entry.verb === "masked") return `${who} loads it as ${group.dtype}, masked`;
  if (entry.verb === "read") return `${who} reads it as ${what}`;
  const rejected = entry.base + low >= entry.rejected_from;
  return `${who} writes ${what}${rejected ? ", a draft that is rejected" : ` as ${group.dtype}`}`;
}

function landed(entry, group, slot, slots) {
  for (const content of entry.contents) {
    const [low, high] = overlap(content, group, slot, slots);
    if (low >= high) continue;
    const { request, base, rejected } = content;
    if (!request) return "bytes that belong to no position";
    if (group.kind === "mamba") return `${request}'s state after ${base + 1} tokens`;
    const what = `position${high - low > 1 ? "s" : ""} ${span(base + low, base + high)}`;
    return `${request}'s ${rejected ? "rejected draft at " : ""}${what}`;
  }
  return "zeros";
}

function historyItems(lines, side, chosen) {
  const faults = side.findings.filter(
    (one) => one.pool === chosen.pool && one.block === chosen.block && blames(one, side, chosen),
  );
  return lines.map(({ verb, words, first, last }) => {
    const when = first > state.step ? "later" : last >= state.step ? "now" : "";
    const faulty = faults.some(
      (one) => first <= one.step && one.step <= last && culpritVerbs(one).includes(verb),
    );
    const name = stepsName(first, last);
    const label = page.stops.includes(first)
      ? linkTo(name, () => goTo(first))
      : html("span", {}, name);
    return html(
      "li",
      { class: `${when} ${faulty ? "faulty" : ""}` },
      label,
      html("span", {}, `${faulty ? "✕ " : ""}${words}`),
    );
  });
}

function renderHistory() {
  const panel = byId("history");
  const chosen = state.slot;
  panel.hidden = !chosen;
  if (!chosen) return;
  const side = page.doc.sides[chosen.side];
  const { lines, since } = slotHistory(chosen);
  const items = historyItems(lines, side, chosen);
  const move = (sign, by, name) => {
    const slot = chosen.slot + by;
    const disabled = slot < 0 || slot >= chosen.slots ? "" : undefined;
    return html(
      "button",
      {
        id: name.replace(" ", "-"),
        "aria-label": name,
        disabled,
        click: () => chooseSlot({ ...chosen, slot }),
      },
      sign,
    );
  };
  const where = present([
    page.doc.sides.length > 1 && side.label,
    Object.keys(side.pools).length > 1 && chosen.pool,
  ]);
  // The panel lies over the other design, so that the slot stays in sight.
  panel.className = shownSides().length > 1 && chosen.side === 1 ? "left" : "";
  fill(
    "history",
    html(
      "header",
      {},
      html(
        "h3",
        {},
        `Block ${chosen.block}, slot ${chosen.slot} `,
        html(
          "span",
          { class: "soft" },
          where.map((word) => `· ${word} `),
        ),
      ),
      move("‹", -1, "previous slot"),
      move("›", 1, "next slot"),
      html("button", { id: "close", click: (event) => closeHistory(!event.detail) }, "Close"),
    ),
    since > 0 && html("p", { class: "soft" }, `Nothing is kept from before step ${number(since)}.`),
    items.length
      ? html("ol", {}, items)
      : html("p", {}, "Nothing touches it in this run. It holds zeros."),
  );
  const wanted = [".now.faulty", ".now", ".faulty"].map((one) => panel.querySelector(one));
  const [line] = present(wanted);
  const list = line?.parentElement;
  if (list) list.scrollTop = line.offsetTop + line.offsetHeight - list.clientHeight * 0.8;
}

// What the last event of a finding's story is called in a history, and among a step's events.
function culpritVerbs(finding) {
  const verbs = {
    read: ["read", "masked"],
    written: ["write"],
    zeroed: ["zero", "spill"],
    copied: ["copy"],
    taken: ["allocate"],
    transferred: ["fill", "send"],
  };
  return verbs[finding.history.at(-1)?.event] ?? [];
}

function blames(finding, side, { pool, slot, slots }) {
  const group = groupsOf(side, pool)[finding.group];
  if (!group) return false;
  const [low, high] = blamedSlots(finding, group);
  const [from, to] = overlap({ low, high }, group, slot, slots);
  return from < to;
}
