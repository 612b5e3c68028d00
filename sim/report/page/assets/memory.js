// A pool: the requests' block tables, wired to the physical pages, and the free queue below.

const TABLE = { width: 128, head: 17, entry: 19, gap: 7, wires: 36 };
const OWNER_WIDTH = 124;

function drawPool(view, name) {
  const pool = view.frame?.pools[name];
  if (!pool) return null;
  const groups = groupsOf(view.side, name);
  const idWidth = 14 + 8 * Math.max(2, ...pool.blocks.map((block) => `${block.id}`.length));
  const left = TABLE.width + TABLE.wires + idWidth;
  // The owner stands beside a page unless the slots need that room for their numbers.
  const slots = Math.max(...groups.map((group) => group.page_slots));
  const beside =
    slots > 32 || (view.width - left - OWNER_WIDTH) / slots >= 19 || pool.blocks.length > 12;
  const [pitch, top] = beside ? [BAR + 11, 22] : [BAR + 26, 35];
  const rowOf = new Map(pool.blocks.map((block, place) => [block.id, top + place * pitch]));
  const barWidth = view.width - left - (beside ? OWNER_WIDTH : 0);
  const pages = pool.blocks.map((block) =>
    svg(
      "g",
      { class: "block", transform: `translate(${left} ${rowOf.get(block.id)})` },
      text(-8, 16, block.id, "mono strong end"),
      drawPage(view, name, block, barWidth),
      drawOwner(
        view,
        name,
        block,
        beside ? [barWidth + 8, 10] : [0, -5],
        beside ? OWNER_WIDTH - 6 : barWidth,
      ),
    ),
  );
  const tables = drawTables(pool, groups, rowOf);
  const { num_blocks: total, computes } = view.side.pools[name];
  const use = computes
    ? `${number(pool.in_use)} of ${number(total - 1)} blocks in use`
    : counted(total - 1, "block");
  const title = Object.keys(view.side.pools).length > 1 ? `${name} pool` : "Physical pool";
  const bottom = Math.max(tables.height, 18 + pool.blocks.length * pitch + 4) + 2;
  const queued = name === view.side.own_pool;
  const node = svg(
    "g",
    { class: "pool", "data-pool": name },
    computes && heading(0, "Block tables"),
    heading(TABLE.width + TABLE.wires, title),
    text(view.width, 11, `${use}, ${pool.blocks.length} drawn`, "small soft end"),
    computes && tables.node,
    pages,
    queued && moved(0, bottom, drawQueue(pool, view.width)),
  );
  return { node, height: queued ? bottom + 22 : bottom - 4 };
}

function drawOwner(view, pool, block, [x, y], width) {
  const group = groupsOf(view.side, pool)[block.group];
  const holders = [
    ...block.holders,
    ...(block.more_holders ? [`${block.more_holders} more`] : []),
  ].join(", ");
  const blamed = view.faults.some((one) => one.pool === pool && one.block === block.id);
  const owner = group ? holders : unheldStatus(view, pool, block);
  const left = block.page.find((extent) => ["poison", "leftover", "free"].includes(extent.state));
  const leftBy = left && groupsOf(view.side, pool)[left.group];
  const remarks = present([
    group && groupLabel(group),
    block.zeroed && "zeroed",
    blamed && block.as_read && "as read",
  ]);
  const leftovers =
    leftBy && (left.junk ? left.request : `${leftBy.dtype} left by ${left.request}`);
  const mark = blamed ? "✕ " : "";
  const style = blamed ? "small bad" : group ? "small strong hued" : "small soft";
  if (y > 0) {
    return hued(
      block.group,
      text(x, y, clipped(mark + owner, width, 11.5), style),
      text(
        x,
        y + 12,
        clipped(
          (blamed && !block.as_read && leftovers) || remarks.join(", ") || leftovers || "",
          width + 6,
          10,
        ),
        "tiny soft",
      ),
    );
  }
  return hued(
    block.group,
    text(x, y, clipped(mark + [owner, ...remarks].join(" · "), width * 0.58, 11.5), style),
    leftovers &&
      text(
        width,
        y,
        clipped(leftovers, width * 0.42, 11.5),
        blamed ? "small end bad" : "small soft end",
      ),
  );
}

// A block that is in no table may still be kept from the free queue: for a transfer, or by a leak.
function unheldStatus(view, pool, block) {
  if (block.id === 0) return "the null block";
  if (!view.side.pools[pool].computes)
    return block.page.length ? `stored for ${block.page[0].request}` : "empty";
  if (block.queued) return "free";
  if (block.touches.some((touch) => touch.verb === "send")) return "kept to be sent";
  return block.queued === false ? "held, in no table" : "in no table";
}

function drawTables(pool, groups, rowOf) {
  const busy = new Set(
    pool.blocks.filter((block) => block.touches.length).map((block) => block.id),
  );
  let y = 18;
  const nodes = pool.tables
    .filter((table) => table.entries.length)
    .map((table) => {
      const group = groups[table.group];
      const name = `${clipped(table.request, TABLE.width - 14 - group.name.length * 6.5, 11.5)} · ${group.name}`;
      const head = text(0, y + 12, name, "small strong hued");
      y += TABLE.head;
      const entries = table.entries.map((entry) => {
        y += TABLE.entry;
        return drawEntry(
          entry,
          group,
          y - TABLE.entry,
          rowOf.get(entry.block),
          busy.has(entry.block),
        );
      });
      const hidden = table.held - table.entries.length;
      const remarks = present([
        hidden > 0 && `and ${counted(hidden, "more block")}`,
        table.finishes && "let go as the step ends",
      ]);
      const more = remarks.map((words) => text(5, (y += 13) - 2, words, "tiny soft"));
      y += TABLE.gap;
      return svg("g", { class: `table ${hueOf(table.group)}` }, head, entries, more);
    });
  return { node: nodes.length ? nodes : text(0, 35, "none", "small soft"), height: y };
}

function drawEntry(entry, group, y, pageY, busy) {
  const first = entry.column * group.block_size;
  const covers =
    { ring: "all", mamba: `column ${entry.column}` }[group.kind] ??
    span(first, first + group.block_size);
  const gone = entry.change === "free";
  const [from, to, middle] = [y + TABLE.entry / 2, pageY + BAR / 2, TABLE.width + TABLE.wires / 2];
  const idWidth = 14 + 7 * Math.max(2, `${entry.block}`.length);
  const change = { allocate: "new", hit: "hit", free: "gone" }[entry.change];
  const roomy = covers.length * 6.9 + 38 < TABLE.width - idWidth;
  return svg(
    "g",
    { class: "entry" },
    rect(0, y, TABLE.width, TABLE.entry, "box"),
    rect(TABLE.width - idWidth, y, idWidth, TABLE.entry, gone ? "box" : change ? "fresh" : "live"),
    text(5, y + 13.5, covers, gone ? "small mono soft" : "small mono"),
    change && roomy && text(TABLE.width - idWidth - 4, y + 13, change, "tiny soft end"),
    text(
      TABLE.width - idWidth / 2,
      y + 13.5,
      entry.block,
      `small mono middle ${change && !gone ? "inverse" : "strong"}`,
    ),
    gone && line(TABLE.width - idWidth + 4, from, TABLE.width - 4, from, "strike"),
    svg("path", {
      d: `M${TABLE.width} ${from}C${middle} ${from} ${middle} ${to} ${TABLE.width + TABLE.wires + 4} ${to}`,
      class: `wire${gone ? " dashed" : ""}${busy || gone ? " busy" : ""}`,
    }),
  );
}

function drawQueue(pool, width) {
  const title = moved(0, 3, heading(0, "Free queue"));
  if (!pool.free) return [title, text(88, 14, "not recorded", "small soft")];
  const { head, tail, length } = pool.free;
  const freed = new Set(
    pool.tables
      .flatMap((table) => table.entries.filter((one) => table.finishes || one.change === "free"))
      .map((one) => one.block),
  );
  const room = 11 + 7 * Math.max(2, ...[...head, ...tail].map((block) => `${block}`.length));
  const places = Math.floor((width - 132) / room);
  const known = [...head, ...tail];
  const cut = length > Math.min(places, known.length);
  const shown = cut ? [...head.slice(0, places - 6), null, ...known.slice(-3)] : known;
  let x = 132;
  const chips = shown.map((block) => {
    const [at, wide] = [x, block === null ? 3 * room : room];
    x += wide;
    if (block === null)
      return text(
        at + wide / 2,
        14,
        `${number(length - shown.length + 1)} more`,
        "tiny soft middle",
      );
    const style = freed.has(block) ? "inverse" : "";
    return [
      rect(at, 0, room - 2, 20, style ? "bars" : "shaded", 4),
      text(at + room / 2 - 1, 14, block, `small mono middle ${style}`),
    ];
  });
  return [
    title,
    text(126, 14, length ? "next ▸" : "empty", "small soft end"),
    svg("g", { class: "queue" }, chips),
  ];
}
