// A pool: the requests' block tables, wired to the physical pages, and the free queue below.

const OWNER_WIDTH = 132;

function drawPool(view, name) {
  const pool = view.frame?.pools[name];
  if (!pool) return null;
  const groups = groupsOf(view.side, name);
  const idWidth = 14 + 8 * Math.max(2, ...pool.blocks.map((block) => `${block.id}`.length));
  const edge = view.narrow ? 0 : TABLE.width + TABLE.wires;
  const left = edge + idWidth;
  // The owner stands beside a page unless the slots need that room for their numbers.
  const slots = Math.max(...groups.map((group) => group.page_slots));
  const beside =
    !view.narrow &&
    (slots > 32 || (view.width - left - OWNER_WIDTH) / slots >= 19 || pool.blocks.length > 12);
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
  const tables = drawTables(pool, groups, rowOf, view.width);
  const { num_blocks: total, computes } = view.side.pools[name];
  const use = computes
    ? `${number(pool.in_use)} of ${number(total - 1)} blocks in use`
    : counted(total - 1, "block");
  const kind = view.side.test_pool ? "Test pool" : "Physical pool";
  const title = Object.keys(view.side.pools).length > 1 ? `${name} pool` : kind;
  const head = headed(edge, title, `${use}, ${pool.blocks.length} drawn`, view.width);
  const above = view.narrow && computes ? tables.height + 4 : 0;
  const bottom = 2 + Math.max(tables.height, above + head.extra + 22 + pool.blocks.length * pitch);
  const queue = name === view.side.own_pool && drawQueue(pool, view.width);
  const node = svg(
    "g",
    { class: "pool", "data-pool": name },
    computes && [heading(0, "Block tables"), tables.node],
    moved(0, above, head.node, moved(0, head.extra, pages)),
    queue && moved(0, bottom, queue.node),
  );
  return { node, height: queue ? bottom + queue.height : bottom - 4 };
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
  const aside = clipped(leftovers || "", width * 0.48, 11.5);
  const room = width - widthOf(aside) * 6.6;
  const whole = mark + [owner, ...remarks].join(" · ");
  const brief = mark + present([owner, block.zeroed && "zeroed"]).join(" · ");
  return hued(
    block.group,
    text(x, y, clipped(widthOf(whole) * 6.9 <= room ? whole : brief, room, 12), style),
    aside && text(width, y, aside, blamed ? "small end bad" : "small soft end"),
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

function drawQueue(pool, width) {
  const title = moved(0, 3, heading(0, "Free queue"));
  if (!pool.free) return { node: [title, text(88, 14, "not recorded", "small soft")], height: 22 };
  const { head, tail, length } = pool.free;
  const freed = new Set(
    pool.tables
      .flatMap((table) => table.entries.filter((one) => table.finishes || one.change === "free"))
      .map((one) => one.block),
  );
  const room = 11 + 7 * Math.max(2, ...[...head, ...tail].map((block) => `${block}`.length));
  const [left, top] = isNarrow(width) ? [0, 20] : [132, 0];
  const places = Math.floor((width - left) / room);
  const last = places > 8 ? 3 : 1;
  const known = [...head, ...tail];
  const cut = length > Math.min(places, known.length);
  const shown = cut ? [...head.slice(0, places - last - 3), null, ...known.slice(-last)] : known;
  let x = left;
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
  const node = [
    title,
    text(88, 14, length ? "next ▸" : "empty", "small soft"),
    moved(0, top, svg("g", { class: "queue" }, chips)),
  ];
  return { node, height: 22 + (length ? top : 0) };
}
