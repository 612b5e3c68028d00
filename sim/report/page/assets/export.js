// A figure as an SVG file that stands alone: styles become attributes, which slide programs read.

const EXPORTED = [
  ...[
    "fill",
    "fill-opacity",
    "stroke",
    "stroke-opacity",
    "stroke-width",
    "stroke-dasharray",
    "stroke-linejoin",
  ],
  ...[
    "paint-order",
    "font-family",
    "font-size",
    "font-style",
    "font-weight",
    "letter-spacing",
    "text-anchor",
  ],
];
const MARGIN = 20;

function exportStep() {
  const sides = shownSides();
  const views = sides.map((side) => viewOf(side, state.step));
  const finding = currentFinding();
  const claim =
    finding && stepOf(finding) === state.step
      ? `error[${finding.kind}]: ${finding.message}`
      : page.doc.name;
  const chosen = state.slot;
  state.slot = null;
  const columns = drawFigures(views, figureWidth(), false).map((figure, place) =>
    titled(figure, views[place].side, views[place].notice),
  );
  state.slot = chosen;
  save(sheet(`${stepName(state.step)} · ${claim}`, columns, figureWidth()), stepName(state.step));
}

function exportCharts(side, row) {
  const width = chartWidth(row);
  save(sheet(page.doc.name, [titled(drawCharts(side, row, width), side)], width), "over time");
}

function titled(figure, side, notice) {
  const room = figureWidth() - 120 - widthOf(side.label) * 8.4;
  const about = clipped(notice ?? side.settings.join(", "), room);
  const { style, words } = outcomeOf(side);
  const verdict = [
    words,
    { clean: "good strong end", unchecked: "strong end" }[style] ?? "bad end",
  ];
  const title = svg(
    "text",
    { y: 14 },
    svg("tspan", { class: "label" }, side.label),
    svg("tspan", { dx: 10, class: "mono soft small" }, about),
  );
  return { node: [title, moved(0, 28, figure.node)], height: figure.height + 28, verdict };
}

function sheet(title, columns, columnWidth) {
  const pitch = columnWidth + 2 * MARGIN;
  const width = columns.length * pitch;
  const lines = wrapped(title, width - 2 * MARGIN, 18);
  const top = MARGIN + lines.length * 24 + 10;
  const height = Math.ceil(top + Math.max(...columns.map((column) => column.height)) + MARGIN);
  return svg(
    "svg",
    { class: "figure", viewBox: `0 0 ${width} ${height}`, width, height, role: "img" },
    svg("title", {}, title),
    patterns(),
    rect(0, 0, width, height, "backdrop", 8),
    lines.map((words, place) => text(MARGIN, MARGIN + 14 + place * 24, words, "claim")),
    columns.map((column, place) => [
      place > 0 && line(place * pitch, top, place * pitch, height - MARGIN, "rule"),
      moved(place * pitch + MARGIN, top, column.node, text(columnWidth, 14, ...column.verdict)),
    ]),
  );
}

function standAlone(figure) {
  for (const node of figure.querySelectorAll(".slots, .target, .cursor")) node.remove();
  document.body.append(figure);
  const nodes = [figure, ...figure.querySelectorAll("*")];
  const styles = new Map(
    nodes.map((node) => [
      node,
      EXPORTED.map((name) => getComputedStyle(node).getPropertyValue(name)),
    ]),
  );
  figure.remove();
  for (const node of nodes) {
    const inherited = styles.get(node.parentNode) ?? [];
    for (const [place, value] of styles.get(node).entries()) {
      if (value !== inherited[place])
        node.setAttribute(EXPORTED[place], value.replace(/^url\(.*(#\w+).*/, "url($1)"));
    }
    node.removeAttribute("class");
  }
  // XML has no place for most control characters, and a request's name may hold one.
  const markup = new XMLSerializer()
    .serializeToString(figure)
    .replace(/[^\t\n\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu, "\ufffd");
  return `${markup.replace(/(<\/g>)/g, "$1\n")}\n`;
}

function save(figure, about) {
  const name = `${page.doc.name} ${about}`
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^-/, "")
    .slice(-80);
  const href = URL.createObjectURL(new Blob([standAlone(figure)], { type: "image/svg+xml" }));
  html("a", { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
