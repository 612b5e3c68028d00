// The batch: for each request, the positions that it has computed and those of this step's row.

const ROW = 27;
const TOKENS_SPELLED = 8;

function drawBatch(view) {
  const { frame, side, width } = view;
  if (!frame) return null;
  const rows = frame.rows.map((row, place) => moved(0, 18 + place * ROW, drawRow(row, view)));
  const others = frame.batch.rows - frame.rows.length;
  const queue = [
    ...frame.waiting.map((name) => clipped(name, 90)),
    frame.more_waiting && `${number(frame.more_waiting)} more`,
  ];
  const asides = [
    others > 0 && `${counted(others, "row")} not drawn`,
    frame.waiting.length && `waiting: ${present(queue).join(", ")}`,
  ];
  const title = `Batch · ${counted(frame.batch.tokens, "token")}`;
  // With room for the fullest batch, the sections below stay put from step to step.
  const room = Math.max(
    1,
    rows.length,
    Math.min(3, Math.max(...side.frames.map((one) => one.rows.length))),
  );
  return {
    node: svg(
      "g",
      { class: "batch" },
      heading(0, title),
      text(width, 11, clipped(present(asides).join(" · "), width - 170, 11.5), "small soft end"),
      rows,
      frame.batch.rows === 0 && text(0, 34, "No row runs in this step.", "soft"),
    ),
    height: 14 + room * ROW,
  };
}

function drawRow(row, { side, width }) {
  const firstDraft = Math.min(row.stop - row.drafts, row.rejected_from);
  const pieces = [
    ...(row.start ? [[0, row.start, "live"]] : []),
    ...spelled(row.start, firstDraft, "fresh"),
    ...spelled(firstDraft, row.rejected_from, "fresh"),
    ...spelled(row.rejected_from, row.stop, "rejected"),
  ];
  let x = 80;
  const cells = pieces.map(([start, stop, shape]) => {
    const accepted = shape === "fresh" && start >= firstDraft;
    const words = span(start, stop) + (accepted ? "✓" : "");
    const room = Math.max(shape === "live" ? 62 : 26, words.length * 7.6 + 10);
    x += room + 2;
    return drawCell(x - room - 2, 0, room, BAR, words, {
      shape,
      ink: shape === "fresh" ? "inverse" : "",
    });
  });
  const where = row.pool === side.own_pool ? "" : `on the ${row.pool} node: `;
  return [
    text(0, 16, clipped(row.request, 70), "strong"),
    cells,
    text(x + 8, 16, clipped(where + describeRow(row), width - x - 8), "soft"),
  ];
}

function spelled(start, stop, shape) {
  if (stop - start > TOKENS_SPELLED) return [[start, stop, shape]];
  return range(start, stop).map((position) => [position, position + 1, shape]);
}

function describeRow(row) {
  const tokens = row.stop - row.start - row.drafts;
  const rejected = row.stop - row.rejected_from;
  if (row.drafts)
    return `${counted(tokens, "token")} and ${counted(row.drafts, "draft")}, ${rejected || "none"} rejected`;
  const hit = row.admitted && row.start ? `, after a hit of ${number(row.start)}` : "";
  if (row.start >= row.prompt && tokens === 1) return `decodes 1 token${hit}`;
  return `prefills ${counted(tokens, "token")}${hit}`;
}
