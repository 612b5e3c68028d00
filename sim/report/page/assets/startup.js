// Start-up: how each group divides a page, and what its kernel expects of it.

const GROUPS_DRAWN = 6;

function drawStartUp(view) {
  const groups = ownPool(view.side)?.groups;
  if (view.frame || !groups) return null;
  const blamed = new Set(view.faults.map((fault) => fault.group));
  const kinds = new Map();
  for (const [index, group] of groups.entries()) {
    const key = JSON.stringify({ ...group, name: null });
    kinds.set(key, kinds.get(key) ?? { index, group, alike: 0 });
    kinds.get(key).alike += 1;
  }
  const drawn = [...kinds.values()].slice(0, GROUPS_DRAWN);
  const pool = `${view.side.test_pool ? "a test pool" : "a pool"} of `;
  const blocks = pool + counted(ownPool(view.side).num_blocks - 1, "page");
  const head = headed(0, "One page of each group", blocks, view.width);
  let y = 26 + head.extra;
  const rows = drawn.map(({ index, group, alike }) => {
    const { node, height } = drawGeometry(group, alike, blamed.has(index), view);
    y += height;
    return moved(0, y - height, hued(index, node));
  });
  return { node: svg("g", {}, head.node, rows), height: y - 6 };
}

function drawGeometry(group, alike, blamed, view) {
  const pool = ownPool(view.side);
  const widest = Math.max(...pool.groups.map((other) => other.page_bytes));
  const width = view.width * (widest ? group.page_bytes / widest : 1);
  const name = alike > 1 ? `${alike} × ${group.kind} ${group.dtype}` : groupLabel(group);
  const { about, ratio, slots, parts, fit } = geometryOf(group);
  const verdict =
    group.page_bytes < widest
      ? `its page has ${number(group.page_bytes)} bytes, and another group's ${number(widest)}`
      : group.addressable < pool.num_blocks
        ? `offsets of ${group.offset_bits} bits reach only ${number(group.addressable)} of ${number(pool.num_blocks)} blocks`
        : fit;
  const limits = page.findings.some((one) => one.kind === "index-overflow")
    ? `; tables of ${counted(group.table_width, "column")}, offsets of ${group.offset_bits} bits`
    : "";
  const pageWidth = width / Math.max(1, ratio);
  const whole = { low: 0, high: slots, base: 0, state: "live" };
  const partWidth = (pageWidth * ratio) / parts.count;
  const label = present([parts.name, parts.brief]).find((one) => one.length * 6.4 + 8 < partWidth);
  const boxes = range(0, Math.min(parts.count, 64)).map((part) => [
    rect(part * partWidth, 50, partWidth, BAR, "shaded"),
    label && text((part + 0.5) * partWidth, 65, label, "small middle"),
  ]);
  const overhang = pageWidth * (ratio - 1);
  const title = `${name}: ${about}${limits}`;
  const below = widthOf(title) * 7 > view.width && paragraph(0, 29, about + limits, view.width);
  const head = svg(
    "text",
    { y: 12 },
    svg("tspan", { class: "hued strong" }, name),
    !below && title.slice(name.length),
  );
  const words = verdict ? `${blamed ? "✕" : "✓"} ${verdict}` : "";
  const foot = paragraph(0, 89, words, view.width, blamed ? "bad" : "good");
  const bars = [
    moved(
      0,
      22,
      group.kind === "mamba"
        ? drawCell(0, 0, pageWidth, BAR, "the page", lookOf(whole))
        : drawExtent(whole, group, [], pageWidth),
    ),
    rect(0, 22, pageWidth, BAR, "frame"),
    parts.count > 64
      ? [
          rect(0, 50, pageWidth * ratio, BAR, "shaded"),
          text(8, 65, `${parts.count} × ${parts.name}`, "small"),
        ]
      : boxes,
    blamed &&
      ratio > 1 && [
        rect(pageWidth, 22, overhang, BAR, "poison"),
        overhang > 110 &&
          text(pageWidth + overhang / 2, 37, "not this page", "small middle bad haloed"),
        rect(pageWidth, 21, overhang, BAR + 2, "culprit", 2),
      ],
    blamed && width < view.width && rect(width, 21, view.width - width, BAR + 2, "culprit", 2),
    foot.node,
  ];
  const extra = below ? below.height : 0;
  return { node: [head, below?.node, moved(0, extra, bars)], height: 88 + extra + foot.height };
}

// `ratio` is what the kernel or the state covers, as a multiple of the page.
function geometryOf(group) {
  const size = group.block_size;
  if (group.kind === "mamba") {
    const ratio = group.state_bytes && group.page_bytes ? group.state_bytes / group.page_bytes : 1;
    const sizes = `a state of ${number(group.state_bytes)} bytes, in a page of ${number(group.page_bytes)}`;
    const parts = { count: 1, name: "one state" };
    return {
      about: "a page holds one state",
      ratio,
      slots: 1,
      parts,
      fit: group.state_bytes && sizes,
    };
  }
  if (group.kind === "ring") {
    const about = `a ring of ${counted(size, "slot")}; position p goes to slot p mod ${size}`;
    const parts = {
      count: 1,
      name: `keeps raw keys until their bundle of ${group.compress_ratio} closes`,
    };
    return { about, ratio: 1, slots: size, parts };
  }
  const kernel = group.kernel_block_size;
  const count = Math.ceil(size / kernel);
  const reach = group.window
    ? `, window of ${number(group.window)}`
    : group.chunk
      ? `, chunks of ${number(group.chunk)}`
      : "";
  const fits =
    size % kernel
      ? `is no whole number of kernel blocks of ${kernel}`
      : `is ${counted(count, "kernel block")}`;
  return {
    about: `blocks of ${counted(size, "token")}${reach}`,
    ratio: (count * kernel) / size,
    slots: size,
    parts: { count, name: `kernel block of ${kernel}`, brief: `${kernel}` },
    fit: `a block of ${size} ${fits}`,
  };
}
