// The legend of a figure.

const LEGEND = [
  ["fresh", "written now"],
  ["live", "written earlier"],
  ["rejected", "rejected draft"],
  ["leftover, .free", "leftover"],
  ["poison", "leftover, may be NaN"],
  ["coming", "on its way"],
  ["sent", "being sent"],
  ["unheard", "not yet heard to end"],
  ["needed", "read"],
  ["loaded", "loaded, masked"],
  ["culprit", "the fault"],
];

// It has only the marks that the drawn sections use.
function drawLegend(sections, width) {
  const used = LEGEND.filter(([style]) =>
    sections.some((section) => section.querySelector(`.${style}`)),
  );
  let [x, y] = [0, 2];
  const entries = used.map(([styles, words]) => {
    const [style] = styles.split(",");
    const room = 36 + words.length * 6.2;
    if (x + room > width + 10) [x, y] = [0, y + 18];
    const isLine = ["needed", "loaded", "sent", "unheard"].includes(style);
    const mark = isLine ? line(0, 7, 17, 7, style) : rect(0, 1, 17, 12, style);
    const entry = moved(
      x,
      y,
      mark,
      style === "rejected" && line(2, 13, 15, 1, "strike"),
      text(22, 11, words, "small soft"),
    );
    x += room;
    return entry;
  });
  return used.length ? { node: svg("g", { class: "legend" }, entries), height: y + 16 } : null;
}
