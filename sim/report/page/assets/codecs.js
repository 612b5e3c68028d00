// Formats and scales: for each layer, what was asked for, what was used, and whether its values fit.

const CODEC_ROW = 25;

function drawCodecs(view) {
  const rows = view.frame?.codecs ?? [];
  if (!rows.length) return null;
  const columns = [0, 0.19, 0.36, 0.67].map((share) => share * view.width);
  const titles = ["Layer", "Asked for", "Stored and read as", "Largest value / limit"];
  const drawn = rows.map((row, place) =>
    moved(0, 18 + place * CODEC_ROW, hued(row.group, drawCodec(row, columns, view.width))),
  );
  const node = svg(
    "g",
    { class: "codecs" },
    titles.map((title, place) => heading(columns[place], title)),
    drawn,
  );
  return { node, height: 18 + rows.length * CODEC_ROW };
}

function drawCodec(row, columns, width) {
  const { asked, written, read } = row;
  const same = JSON.stringify(written) === JSON.stringify(read);
  const unmet = !same || written.dtype !== asked.dtype || written.source !== asked.source;
  const used = same ? codecName(written) : `${codecName(written)}; read ${codecName(read)}`;
  const wish = asked.source === "default" ? asked.dtype : `${asked.dtype}, ${asked.source}`;
  // Of keys and values, the one that comes nearer to its limit.
  const half = row.ranges[1] * row.limits[0] > row.ranges[0] * row.limits[1] ? 1 : 0;
  const [largest, limit] = [row.ranges[half], row.limits[half]];
  const clips = largest > limit * 1.000001;
  const room = width - columns[3] - 118;
  const unit = room / Math.max(largest, limit);
  const short = (value) => (value >= 1e5 ? value.toExponential(0) : `${+value.toPrecision(4)}`);
  return [
    line(0, 0, width, 0, "rule"),
    text(0, 17, clipped(row.name, columns[1] + 6), "strong"),
    text(columns[1], 17, wish),
    text(
      columns[2],
      17,
      `${unmet ? "✕" : "✓"} ${clipped(used, columns[3] - columns[2], 12)}`,
      unmet ? "small bad" : "small",
    ),
    rect(columns[3], 6, limit * unit, 14, "box"),
    rect(columns[3], 6, Math.max(2, Math.min(largest, limit) * unit), 14, "live"),
    rect(columns[3], 6, limit * unit, 14, "frame"),
    clips && rect(columns[3] + limit * unit, 6, (largest - limit) * unit, 14, "culprit"),
    text(
      width,
      17,
      `${clips ? "✕ clips " : ""}${short(largest)} / ${short(limit)}`,
      clips ? "small end bad" : "small end",
    ),
  ];
}

function codecName(codec) {
  if (!codec.scales) return codec.dtype;
  const [keys, values] = codec.scales;
  const scales = keys === values ? `scale ${keys}` : `K ${keys}, V ${values}`;
  return `${codec.dtype}, ${codec.source === "default" ? "default " : ""}${scales}`;
}
