// Formats and scales: for each layer, what was asked for, what was used, and whether its values fit.

function drawCodecs(view) {
  const rows = view.frame?.codecs ?? [];
  if (!rows.length) return null;
  const columns = [0, 0.155, 0.31, 0.53, 0.75, 1].map((share) => share * view.width);
  const titles = ["Layer", "Asked for", "Stored as", "Read as", "Largest / limit"];
  let y = 18;
  const drawn = rows.map((row) => {
    const cells = codecCells(row);
    const { node, height } = view.narrow
      ? drawCodecList(row, cells, titles, view.width)
      : drawCodecRow(row, cells, columns);
    y += height;
    return moved(0, y - height, hued(row.group, line(0, 0, view.width, 0, "rule"), node));
  });
  const head = view.narrow
    ? [heading(0, titles[0]), heading(view.width - 160, titles[4])]
    : titles.map((title, place) => heading(columns[place], title));
  return { node: svg("g", { class: "codecs" }, head, drawn), height: y };
}

// The words and the style for what was asked for, what was stored and what is read.
function codecCells({ asked, written, read }) {
  const marked = (codec, isRight) => [
    `${isRight ? "✓" : "✕"} ${codecName(codec)}`,
    isRight ? "small" : "small bad",
  ];
  return [
    [asked.source === "default" ? asked.dtype : `${asked.dtype}, ${asked.source}`, "small"],
    marked(written, written.dtype === asked.dtype && written.source === asked.source),
    marked(read, JSON.stringify(written) === JSON.stringify(read)),
  ];
}

function drawCodecRow(row, cells, columns) {
  const parts = [[row.name, "small strong"], ...cells].map(([words, style], place) =>
    paragraph(columns[place], 17, words, columns[place + 1] - columns[place] - 4, style, 11.5),
  );
  const fit = drawFit(row, columns[4], columns[5]);
  return {
    node: [parts.map((part) => part.node), fit],
    height: 9 + Math.max(2 * LINE - 4, ...parts.map((part) => part.height)),
  };
}

function drawCodecList(row, cells, titles, width) {
  let y = 49;
  const lines = cells.map(([words, style], place) => {
    const { node, height } = paragraph(72, y, words, width - 72, style, 11.5);
    y += height;
    return [text(0, y - height, titles[place + 1].toLowerCase(), "small soft"), node];
  });
  const name = text(0, 20, clipped(row.name, width - 170), "strong");
  return { node: [name, drawFit(row, width - 160, width), lines], height: y - 8 };
}

// Of keys and values, it shows the one that comes nearer to its limit.
function drawFit(row, left, right) {
  const half = row.ranges[1] * row.limits[0] > row.ranges[0] * row.limits[1] ? 1 : 0;
  const [largest, limit] = [row.ranges[half], row.limits[half]];
  const clips = largest > limit * 1.000001;
  const unit = (right - left - 2) / (Math.max(largest, limit) || 1);
  const short = (value) => (value >= 1e5 ? value.toExponential(0) : `${+value.toPrecision(4)}`);
  const words = `${clips ? "✕ clips: " : ""}${short(largest)} / ${short(limit)}`;
  return [
    text(left, 17, words, clips ? "small bad" : "small"),
    rect(left, 23, limit * unit, 8, "box"),
    rect(left, 23, Math.max(2, Math.min(largest, limit) * unit), 8, "live"),
    rect(left, 23, limit * unit, 8, "frame"),
    clips && rect(left + limit * unit, 23, (largest - limit) * unit, 8, "culprit"),
  ];
}

function codecName(codec) {
  if (!codec.scales) return codec.dtype;
  const [keys, values] = codec.scales;
  const scales = keys === values ? `scale ${keys}` : `K ${keys}, V ${values}`;
  return `${codec.dtype}, ${codec.source === "default" ? "default " : ""}${scales}`;
}
