// The batch: for each request, the positions that it has computed and those of this step's row.

const ROW = 27;
const TOKENS_SPELLED = 8;

function drawBatch(view) {
  const { frame, side, width } = view;
  if (!frame) return null;
  const pitch = view.narrow ? ROW + LINE : ROW;
  const rows = frame.rows.map((row, place) => moved(0, 18 + place * pitch, drawRow(row, view)));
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
  const aside = present(asides).join(" · ");
  const head = headed(0, title, view.narrow ? aside : clipped(aside, width - 190, 11.5), width);
  const idle = frame.batch.rows === 0 && text(0, 34, "No row runs in this step.", "soft");
  return {
    node: svg("g", { class: "batch" }, head.node, moved(0, head.extra, rows, idle)),
    height: 14 + head.extra + room * pitch,
  };
}

// Tokens are spelled out one by one where there is room for that.
function piecesOf(row, room) {
  const firstDraft = Math.min(row.stop - row.drafts, row.rejected_from);
  const parts = [
    [row.start, firstDraft, "fresh"],
    [firstDraft, row.rejected_from, "fresh"],
    [row.rejected_from, row.stop, "rejected"],
  ].filter(([start, stop]) => start < stop);
  const sized = (pieces) =>
    [...(row.start ? [[0, row.start, "live"]] : []), ...pieces].map(([start, stop, shape]) => {
      const words = span(start, stop) + (shape === "fresh" && start >= firstDraft ? "✓" : "");
      return { words, shape, room: Math.max(shape === "live" ? 62 : 26, words.length * 7.6 + 10) };
    });
  const each = sized(parts.flatMap((part) => spelled(...part)));
  return sum(each.map((piece) => piece.room + 2)) <= room ? each : sized(parts);
}

function drawRow(row, { side, width, narrow }) {
  const where = row.pool === side.own_pool ? "" : `on the ${row.pool} node: `;
  const about = where + describeRow(row);
  const name = clipped(row.request, 70);
  let x = narrow ? 0 : 80;
  const room = narrow ? width : width - x - 8 - about.length * 6.8;
  const cells = piecesOf(row, room).map(({ words, shape, room }) => {
    x += room + 2;
    const look = { shape, ink: shape === "fresh" ? "inverse" : "" };
    return drawCell(x - room - 2, narrow ? LINE : 0, room, BAR, words, look);
  });
  const [left, y] = narrow ? [widthOf(name) * 8.6 + 8, 11] : [x + 8, 16];
  return [
    text(0, y, name, "strong"),
    cells,
    narrow
      ? text(left, y, clipped(about, width - left + 10, 11.5), "small soft")
      : text(left, y, clipped(about, width - left + 20), "soft"),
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
