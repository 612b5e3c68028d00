// The requests' block tables. Beside the pool they are wired to it; above it, they are listed.

const TABLE = { width: 128, head: 17, entry: 19, gap: 7, wires: 36 };

function drawTables(pool, groups, rowOf, width) {
  const touched = pool.blocks.filter((block) => block.touches.length);
  const busy = new Set(touched.map((block) => block.id));
  const across = isNarrow(width) ? Math.floor((width + 6) / 110) : 1;
  const wide = isNarrow(width) ? (width + 6) / across - 6 : TABLE.width;
  let y = 18;
  const nodes = pool.tables
    .filter((table) => table.entries.length)
    .map((table) => {
      const group = groups[table.group];
      const room = isNarrow(width) ? width : TABLE.width;
      const name = `${table.request} · ${group.name}`;
      const lines = clipped(name, room, 12.5) === name ? [name] : [table.request, group.name];
      const head = lines.map((words, place) =>
        text(0, y + 12 + place * 14, clipped(words, room, 12.5), "small strong hued"),
      );
      const top = y + TABLE.head + (lines.length - 1) * 14;
      const entries = table.entries.map((entry, place) => {
        const at = top + Math.floor(place / across) * TABLE.entry;
        return svg(
          "g",
          { class: "entry" },
          moved((place % across) * (wide + 6), at, drawEntry(entry, group, wide)),
          !isNarrow(width) && drawWire(entry, at, rowOf.get(entry.block), busy.has(entry.block)),
        );
      });
      y = top + Math.ceil(entries.length / across) * TABLE.entry;
      const hidden = table.held - table.entries.length;
      const remarks = present([
        hidden > 0 && `and ${counted(hidden, "more block")}`,
        table.finishes && "let go as the step ends",
      ]);
      const more = remarks.map((words) => text(5, (y += 13) - 2, words, "tiny soft"));
      y += TABLE.gap;
      return svg("g", { class: `table ${hueOf(table.group)}` }, head, entries, more);
    });
  if (!nodes.length) return { node: text(0, 35, "none", "small soft"), height: 42 };
  return { node: nodes, height: y };
}

function drawEntry(entry, group, width) {
  const first = entry.column * group.block_size;
  const idWidth = 14 + 7 * Math.max(2, `${entry.block}`.length);
  const fits = (words, more) => words.length * 6.9 + more < width - idWidth;
  const whole = span(first, first + group.block_size);
  const covers =
    { ring: "all", mamba: `column ${entry.column}` }[group.kind] ??
    (fits(whole, 5) ? whole : `${first}–`);
  const gone = entry.change === "free";
  const change = { allocate: "new", hit: "hit", free: "gone" }[entry.change];
  const ink = change && !gone ? "inverse" : "strong";
  return [
    rect(0, 0, width, TABLE.entry, "box"),
    rect(width - idWidth, 0, idWidth, TABLE.entry, gone ? "box" : change ? "fresh" : "live"),
    text(5, 13.5, covers, gone ? "small mono soft" : "small mono"),
    change && fits(covers, 40) && text(width - idWidth - 4, 13, change, "tiny soft end"),
    text(width - idWidth / 2, 13.5, entry.block, `small mono middle ${ink}`),
    gone && line(width - idWidth + 4, TABLE.entry / 2, width - 4, TABLE.entry / 2, "strike"),
  ];
}

function drawWire(entry, y, pageY, busy) {
  const gone = entry.change === "free";
  const [from, to, middle] = [y + TABLE.entry / 2, pageY + BAR / 2, TABLE.width + TABLE.wires / 2];
  return svg("path", {
    d: `M${TABLE.width} ${from}C${middle} ${from} ${middle} ${to} ${TABLE.width + TABLE.wires + 4} ${to}`,
    class: `wire${gone ? " dashed" : ""}${busy || gone ? " busy" : ""}`,
  });
}
