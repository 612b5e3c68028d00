// A page as a bar of slots. All pages are equally wide, as they are equally many bytes, so the
// slots that one group left behind show through beside those of another.

const BAR = 22;
const NARROWEST_SLOT = 5;
const UNDERLINES = { read: "needed", masked: "loaded", send: "sent" };
// A slot's number is left out where it would be smaller than this. A phone needs more.
let smallestFont = 9.5;

function patterns() {
  const tile = (id, size, turn, mark) =>
    svg(
      "pattern",
      { id, width: size, height: size, patternUnits: "userSpaceOnUse", patternTransform: turn },
      mark,
    );
  return svg(
    "defs",
    {},
    tile("dots", 4, undefined, svg("circle", { cx: 2, cy: 2, r: 0.7, class: "dot" })),
    tile("lines", 4, undefined, rect(0, 0, 4, 1.3, "dot")),
    tile("hatch", 6, "rotate(45)", rect(0, 0, 2.2, 6, "stripe")),
  );
}

function extentAt(extents, slot) {
  return extents.find((extent) => extent.low <= slot && slot < extent.high);
}

// How a slot looks: `verb` says what touches it in this step, if anything does.
function lookOf(extent, verb) {
  const looks = {
    live: { write: "fresh", fill: "coming" },
    free: { write: "fresh", send: "live", fill: "coming" },
    leftover: { write: "fresh" },
  };
  const shape = looks[extent.state]?.[verb] ?? extent.state;
  const ink = { fresh: "inverse", live: "", rejected: "", coming: "haloed" }[shape] ?? "old haloed";
  return { shape, ink };
}

// `letters` is the length of the longest label among its neighbours, so that all are of one size.
function drawCell(x, y, width, height, words, look, letters = widthOf(words)) {
  const fitting = (length) =>
    [12.5, 11, smallestFont].find(
      (tried, place) => length * tried * 0.6 <= width - (place < 2 ? 6 : 1.5),
    );
  const size = fitting(letters) ?? (fitting(widthOf(words)) && smallestFont);
  const inset = look.shape === "rejected" ? 1.5 : 0;
  const half = Math.min(width / 2 - inset, 11);
  const middle = x + width / 2;
  return [
    rect(x + inset, y + inset, width - 2 * inset, height - 2 * inset, look.shape),
    size &&
      svg(
        "text",
        {
          x: middle,
          y: y + height / 2 + size * 0.35,
          "font-size": size,
          class: `mono middle ${look.ink}`,
        },
        `${words}`,
      ),
    look.shape === "rejected" &&
      line(middle - half, y + height - 2, middle + half, y + 2, "strike"),
  ];
}

function drawExtent(extent, group, writes, width) {
  const unit = width / group.page_slots;
  if (extent.junk)
    return drawCell(
      extent.low * unit,
      0,
      (extent.high - extent.low) * unit,
      BAR,
      "junk",
      lookOf(extent),
    );
  const written = writes.filter((touch) => touch.group === extent.group);
  const verbAt = (slot) => written.find((touch) => touch.low <= slot && slot < touch.high)?.verb;
  const cuts = new Set([extent.low, extent.high]);
  const digits = `${extent.base + group.page_slots - 1}`.length;
  const roomy = unit >= digits * smallestFont * 0.6 + 1.5;
  const marks = roomy
    ? range(Math.ceil(extent.low), extent.high)
    : written.flatMap((one) => [one.low, one.high]);
  for (const mark of marks) if (extent.low < mark && mark < extent.high) cuts.add(mark);
  const edges = [...cuts].sort((a, b) => a - b);
  const cells = edges.slice(1).map((high, place) => {
    const [low, first] = [edges[place], Math.floor(edges[place])];
    const words =
      group.kind === "mamba"
        ? `${clipped(extent.request, 80)}: state after ${extent.base + 1}`
        : span(extent.base + first, extent.base + Math.ceil(high));
    const [look, letters] = [lookOf(extent, verbAt(first)), Math.max(digits, widthOf(words))];
    return drawCell(low * unit, 0, Math.max(1.5, (high - low) * unit), BAR, words, look, letters);
  });
  return hued(extent.group, cells);
}

function drawGrid(slots, width) {
  if (width / slots < NARROWEST_SLOT) return null;
  const path = range(1, slots).map((slot) => `M${((slot * width) / slots).toFixed(1)} 0v${BAR}`);
  return path.length && svg("path", { d: path.join(""), class: "rule" });
}

// The slots of a block that a finding blames, as [low, high) in its group's slots.
function blamedSlots(finding, group) {
  const marks = finding.slots ?? "";
  const mark = marks.includes("X") ? "X" : "!";
  return marks.includes(mark)
    ? [marks.indexOf(mark), marks.lastIndexOf(mark) + 1]
    : [0, group.page_slots];
}

function outline(low, high, slots, width, style) {
  return rect((low * width) / slots - 1, -1, ((high - low) * width) / slots + 2, BAR + 2, style, 2);
}

function drawPage(view, pool, block, width) {
  const groups = groupsOf(view.side, pool);
  const geometry = block.group ?? block.page[0]?.group;
  const slots = groups[geometry]?.page_slots ?? 1;
  const fault = view.faults.find((one) => one.pool === pool && one.block === block.id);
  // A ring or a state is read and then written over, so a faulty one is shown as it was read.
  const asRead = fault && block.as_read;
  const writes = asRead
    ? []
    : block.touches.filter((touch) => ["write", "fill", "send"].includes(touch.verb));
  const reads = block.touches.filter(
    (touch) => UNDERLINES[touch.verb] && groups[touch.group].kind !== "ring",
  );
  const chosen = isChosen(view.side, pool, block.id) && state.slot;
  const first = fault ? blamedSlots(fault, groups[geometry ?? 0])[0] : (writes[0]?.low ?? 0);
  return [
    rect(0, 0, width, BAR, "box"),
    drawGrid(slots, width),
    (asRead || block.page).map((extent) => [
      rect(...extentBox(extent, groups, width), "backdrop"),
      drawExtent(extent, groups[extent.group], writes, width),
    ]),
    drawCaption(asRead || block.page, groups, width),
    hued(block.group, rect(0, 0, width, BAR, block.holders.length ? "frame" : "frame dashed")),
    reads.map((touch) => {
      const unit = width / groups[touch.group].page_slots;
      return line(
        touch.low * unit,
        BAR + 4.5,
        touch.high * unit,
        BAR + 4.5,
        UNDERLINES[touch.verb],
      );
    }),
    fault && faultOutline(fault, groups[fault.group ?? geometry ?? 0], width),
    chosen && outline(chosen.slot, chosen.slot + 1, chosen.slots, width, "chosen"),
    pageTarget({ side: view.side.index, pool, block: block.id, slots }, first, width),
  ];
}

// A few positions of a large page have no room for their numbers, so these stand beside them.
function drawCaption(extents, groups, width) {
  if (!extents.length || extents.some((extent) => extent.junk)) return null;
  const [x, , wide] = extentBox(extents.at(-1), groups, width);
  const { page_slots: slots } = groups[extents.at(-1).group];
  if (width / slots >= 12 || x + wide > 60) return null;
  const spans = extents.map((extent) => {
    const positions = span(
      extent.base + Math.floor(extent.low),
      extent.base + Math.ceil(extent.high),
    );
    return extent.state === "rejected" ? `rejected ${positions}` : positions;
  });
  return text(x + wide + 6, 15, clipped(`◂ ${spans.join(", ")}`, width - 80), "small mono haloed");
}

function faultOutline(fault, group, width) {
  return outline(...blamedSlots(fault, group), group.page_slots, width, "culprit");
}

function extentBox(extent, groups, width) {
  const unit = width / groups[extent.group].page_slots;
  return [extent.low * unit, 0, (extent.high - extent.low) * unit, BAR];
}

// The cursor starts on the slot that is at fault, or else on the first that the step writes.
function pageTarget(place, first, width) {
  const click = (event) => {
    const box = event.target.getBoundingClientRect();
    const slot = Math.floor(((event.clientX - box.left) / box.width) * place.slots);
    chooseSlot({ ...place, slot: Math.max(0, Math.min(place.slots - 1, slot)) });
  };
  const target = svg("rect", { width, height: BAR, class: "target", click });
  const outlineOf = (slot) => outline(slot, slot + 1, place.slots, width, "focused");
  return slotControl(place, "block", first, outlineOf, target);
}

function isChosen(side, pool, block) {
  return state.slot?.side === side.index && state.slot.pool === pool && state.slot.block === block;
}
