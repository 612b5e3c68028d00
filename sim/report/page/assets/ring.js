// A ring, twice: as the step's read finds it, and as the step's write leaves it.

const RING = { outer: 55, inner: 27, pitch: 196, height: 164, labelled: 24, drawn: 3, notes: 4 };

function drawRings(view) {
  const all = Object.entries(view.frame?.pools ?? {}).flatMap(([pool, one]) =>
    one.rings.map((ring) => ({ ...ring, pool })),
  );
  const blamed = (ring) =>
    view.side.findings.some((one) => one.request === ring.request && one.group === ring.group);
  const rings = all.sort((a, b) => blamed(b) - blamed(a)).slice(0, RING.drawn);
  if (!rings.length) return null;
  let y = 0;
  const nodes = rings.map((ring) => {
    const { node, height } = drawRing(view, ring);
    y += height;
    return moved(0, y - height, hued(ring.group, node));
  });
  return { node: svg("g", { class: "rings" }, nodes), height: y };
}

function drawRing(view, ring) {
  const group = groupsOf(view.side, ring.pool)[ring.group];
  const size = group.block_size;
  const needs = ring.closes ? range(ring.closes[0], ring.row.start) : [];
  const fault = view.faults.find((one) => one.pool === ring.pool && one.block === ring.block);
  const wrote = (extent, slot) =>
    ring.row && extent.base + slot >= ring.row.start && extent.base + slot < ring.row.stop;
  const pitch = Math.min(RING.pitch, view.width - 156);
  const [first, second] = [76, 76 + pitch];
  const start = (fault?.position ?? needs[0] ?? 0) % size;
  const wheel = (name, ...rest) => drawWheel(view, ring, name, start, ...rest);
  const before = wheel("ring as read, block", ring.before ?? ring.after, () => false, [
    needs.map((position) =>
      arc(position % size, (position % size) + 1, size, RING.outer + 4, "needed"),
    ),
    fault &&
      svg("path", {
        d: sector(fault.position % size, (fault.position % size) + 1, size),
        class: "culprit",
      }),
  ]);
  const name = clipped(ring.request, 50);
  const [x, y] = view.narrow ? [0, RING.height - 8] : [2 * RING.pitch - 18, 0];
  const notes = ring.row && ringNotes(ring, group, needs, view.width - x);
  const node = [
    heading(0, ring.row ? "Ring · 1. as read" : "Ring · no row in this step"),
    moved(first, 92, before),
    ring.row && [
      heading(pitch + 6, "2. after the write"),
      text((first + second) / 2, 98, "→", "claim soft middle"),
      moved(second, 92, wheel("ring as written, block", ring.after, wrote, [])),
      moved(x, y, notes.node),
    ],
    [first, ...(ring.row ? [second] : [])].map((x) => [
      text(x, 89, name, "strong middle"),
      text(x, 103, `${size} slots`, size < 100 ? "small soft middle" : "tiny soft middle"),
    ]),
  ];
  return { node, height: Math.max(RING.height, notes ? y + notes.height : 0) };
}

function drawWheel(view, ring, name, start, extents, wrote, marks) {
  const size = groupsOf(view.side, ring.pool)[ring.group].block_size;
  const own = extents.filter((extent) => extent.group === ring.group);
  const place = { side: view.side.index, pool: ring.pool, block: ring.block, slots: size };
  const chosen = isChosen(view.side, ring.pool, ring.block) && state.slot.slot;
  const slots = range(0, Math.min(size, 1024));
  const wedges = slots.map((slot) => {
    const extent = extentAt(own, slot);
    const look = extent ? lookOf(extent, wrote(extent, slot) && "write") : { shape: "box" };
    const [x, y] = polar(slot + 0.5, size, (RING.outer + RING.inner) / 2 + (size > 12 ? 3 : 0));
    const position = extent && size <= RING.labelled ? `${extent.base + slot}` : "";
    const largest = size > 12 ? 11 : size > 8 ? 14 : size > 6 ? 16 : 19;
    const font = Math.min(largest, 44 / position.length);
    const words = font >= smallestFont && position;
    return [
      svg("path", {
        d: sector(slot, slot + 1, size),
        class: look.shape,
        "stroke-opacity": size > 64 ? 0.2 : undefined,
      }),
      words &&
        svg(
          "text",
          { x, y: y + font * 0.35, "font-size": font, class: `mono middle ${look.ink}` },
          words,
        ),
      words &&
        look.shape === "rejected" &&
        line(x - font * 0.6, y + font * 0.6, x + font * 0.6, y - font * 0.6, "strike"),
    ];
  });
  const numbers = slots
    .filter((slot) => slot % Math.ceil(size / 16) === 0)
    .map((slot) => {
      const [x, y] = polar(slot + 0.5, size, RING.outer + 14);
      return text(x, y + 4.5, slot, size > 12 ? "small soft middle" : "middle");
    });
  const targets = slots.map((slot) =>
    svg("path", {
      d: sector(slot, slot + 1, size),
      class: "target",
      "data-slot": slot,
      click: () => chooseSlot({ ...place, slot }),
    }),
  );
  const choice =
    chosen !== false && svg("path", { d: sector(chosen, chosen + 1, size), class: "chosen" });
  const outlineOf = (slot) => svg("path", { d: sector(slot, slot + 1, size), class: "focused" });
  const control = slotControl(place, name, start, outlineOf, targets);
  return svg("g", { class: "wheel" }, wedges, numbers, marks, choice, control);
}

// What the closing bundle needs of the ring, and what the open one will. A bundle is the positions
// that are compressed into one key; on the page, a group is always a set of layers.
function ringNotes(ring, group, needs, width) {
  const ratio = group.compress_ratio;
  const kept = ring.row.rejected_from;
  const open = range(kept - (kept % ratio), kept);
  const closing = ring.closes ? `Bundle ${span(...ring.closes)} closes` : "No bundle closes";
  // A bundle that closed on rejected drafts must be compressed again.
  const opens =
    open[0] < ring.row.stop - (ring.row.stop % ratio) ? "reopens, and needs" : "will need";
  const lines = [
    [
      `1. ${closing}${needs.length ? ", and needs:" : ring.closes ? " in the row." : "."}`,
      "strong",
    ],
    ...listHeld(needs, ring.before, ring, group),
    [
      open.length
        ? `2. Bundle ${span(open[0], open[0] + ratio)} ${opens}:`
        : "2. No bundle is left open.",
      "strong",
    ],
    ...listHeld(open, ring.after, ring, group),
  ];
  let y = 4;
  const node = lines.map(([words, style]) => {
    y += style === "strong" ? 23 : 17;
    return text(style === "strong" ? 0 : 15, y, clipped(words, width + 20), style);
  });
  const key = text(0, y + 20, "Inside are positions; outside, their slots.", "small soft");
  return { node: [node, key], height: y + 24 };
}

function listHeld(positions, extents, ring, group) {
  const own = extents.filter((extent) => extent.group === ring.group);
  const lines = positions.map((position) => {
    const slot = position % group.block_size;
    const extent = extentAt(own, slot);
    const held = extent && ["live", "rejected"].includes(extent.state) ? extent.base + slot : null;
    if (held === position && extent.state === "live")
      return [`✓ ${position}, in slot ${slot}`, "good"];
    const what =
      held === null ? "lacks it" : `holds ${extent.state === "rejected" ? "draft " : ""}${held}`;
    return [`✕ ${position}, but slot ${slot} ${what}`, "bad"];
  });
  if (lines.length < RING.notes) return lines;
  const first = [...lines]
    .sort((a, b) => (b[1] === "bad") - (a[1] === "bad"))
    .slice(0, RING.notes - 2);
  return [...first, [`and ${lines.length - first.length} more`, "soft"]];
}

// Slot 0 begins at twelve o'clock, and slots count clockwise.
function polar(slot, size, radius) {
  const angle = (2 * Math.PI * slot) / size;
  return [radius * Math.sin(angle), -radius * Math.cos(angle)].map(
    (value) => Math.round(value * 10) / 10 + 0,
  );
}

function bow(from, to, size, radius) {
  const turn = (slot) =>
    `A${radius} ${radius} 0 0 ${to > from ? 1 : 0} ${polar(slot, size, radius)}`;
  return turn((from + to) / 2) + turn(to);
}

function sector(low, high, size) {
  const outer = `M${polar(low, size, RING.outer)}${bow(low, high, size, RING.outer)}`;
  return `${outer}L${polar(high, size, RING.inner)}${bow(high, low, size, RING.inner)}Z`;
}

function arc(low, high, size, radius, style) {
  const [from, to] = [low + 0.04, high - 0.04];
  return svg("path", {
    d: `M${polar(from, size, radius)}${bow(from, to, size, radius)}`,
    class: style,
  });
}
