// One side's figure: its sections, one below the other.

const SECTION_GAP = 10;
const STACKED = "(max-width: 900px)";

function sectionsFor(views) {
  const pools = [...new Set(views.flatMap((view) => Object.keys(view.side.pools)))];
  return [
    drawStartUp,
    drawBatch,
    drawRings,
    drawCodecs,
    drawStreams,
    ...pools.map((name) => (view) => drawPool(view, name)),
  ];
}

// Sides that both have a frame keep their sections level, so that the eye can go across.
function drawFigures(given, width, stacked = matchMedia(STACKED).matches) {
  const views = given.map((view) => ({ ...view, width, narrow: isNarrow(width) }));
  smallestFont = isNarrow(width) ? 11 : 9.5;
  const drawn = views.map((view) => sectionsFor(views).map((draw) => draw(view)));
  const level = views.every((view) => view.frame) && !stacked;
  return drawn.map((sections, side) => {
    let y = 0;
    const placed = sections.map((section, place) => {
      const rivals = level ? drawn.map((other) => other[place]) : [section];
      const height = Math.max(...rivals.map((one) => one?.height ?? 0));
      const node = section && moved(0, y, section.node);
      y += height && height + SECTION_GAP;
      return node;
    });
    const legend = views[side].frame && drawLegend(present(placed), views[side].width);
    return {
      node: svg("g", {}, placed, legend && moved(0, y, legend.node)),
      height: y + (legend?.height ?? 0),
    };
  });
}

function asFigure({ node, height }, width, label) {
  const style = isNarrow(width) ? "figure narrow" : "figure";
  const viewBox = `0 0 ${width} ${height + 2}`;
  return svg("svg", { class: style, viewBox, role: "group", "aria-label": label }, node);
}
