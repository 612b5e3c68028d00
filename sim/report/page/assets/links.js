// The address says what is shown, so that it can be shared, and Back undoes a move.
// An example is #step=3&view=0&side=0&block=2&slot=21&of=32.

function linkOfState() {
  const { slot } = state;
  const parts = {
    fault: page.review && state.fault,
    finding: page.findings.length > 1 ? state.finding : null,
    step: page.doc && (state.asked ?? state.step),
    view: state.view === "both" ? null : state.view,
    side: slot?.side,
    pool: slot && slot.pool !== page.doc.sides[slot.side].own_pool ? slot.pool : null,
    block: slot?.block,
    slot: slot?.slot,
    of: slot?.slots,
  };
  const given = Object.entries(parts).filter(([, value]) => (value ?? null) !== null);
  return `#${new URLSearchParams(given)}`;
}

// A drag of the slider or a held key makes one entry in the history, when it ends.
const travel = { held: false, link: null };

function remember() {
  const link = linkOfState();
  if (travel.held || link === travel.link) return;
  try {
    history.pushState(null, "", link);
    travel.link = link;
  } catch {
    // Browsers allow only so many entries a second.
    setTimeout(remember, 1000);
  }
}

function letGo() {
  if (!travel.held) return;
  travel.held = false;
  remember();
}

// Whatever the address lacks or has wrong is as on the first visit.
function followLink() {
  const asked = new URLSearchParams(location.hash.slice(1));
  const integer = (key) => (/^-?\d{1,15}$/.test(asked.get(key)) ? +asked.get(key) : null);
  const among = (key, list) => (list[integer(key)] ? integer(key) : 0);
  const before = JSON.stringify(state.slot);
  if (page.review) openFault(among("fault", page.review.faults));
  if (page.doc) {
    if (page.findings[integer("finding")] || !page.review)
      state.finding = among("finding", page.findings);
    state.view = views().includes(asked.get("view")) ? asked.get("view") : "both";
    Object.assign(state, stopFor(integer("step") ?? openingStep()));
    state.slot = linkedSlot(asked.get("pool"), integer);
  }
  travel.link = linkOfState();
  render();
  if (state.slot && JSON.stringify(state.slot) !== before) revealSlot();
}

function openingStep() {
  if (currentFinding()) return stepOf(currentFinding());
  return leadSide().refusal ? START_UP : (page.stops[1] ?? START_UP);
}

function linkedSlot(name, integer) {
  const side = shownSides().find((one) => one.index === (integer("side") ?? 0));
  const [pool, block, slot] = [name ?? side?.own_pool, integer("block"), integer("slot")];
  if (!side?.histories[`${pool}:${block}`] || slot === null) return null;
  const sizes = groupsOf(side, pool).map((group) => group.page_slots);
  const slots = [...sizes, 1].includes(integer("of")) ? integer("of") : sizes[0];
  return 0 <= slot && slot < slots ? { side: side.index, pool, block, slot, slots } : null;
}
