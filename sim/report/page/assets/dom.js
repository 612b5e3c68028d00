// Building elements. Text only ever enters as a text node, so no name can become markup.

const SVG = "http://www.w3.org/2000/svg";

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (typeof value === "number") node.setAttribute(name, Math.round(value * 100) / 100);
    else if (value !== undefined && value !== null) node.setAttribute(name, value);
  }
  node.append(...present(children));
  return node;
}

const present = (children) => children.flat(Infinity).filter(Boolean);
const html = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS(SVG, tag), attributes, children);
const byId = (id) => document.getElementById(id);
const fill = (id, ...children) => byId(id).replaceChildren(...present(children));

const rect = (x, y, width, height, style, rx) =>
  svg("rect", { x, y, width: Math.max(0, width), height, class: style, rx });
const line = (x1, y1, x2, y2, style) => svg("line", { x1, y1, x2, y2, class: style });
const text = (x, y, words, style) => svg("text", { x, y, class: style }, String(words));
const moved = (x, y, ...children) => svg("g", { transform: `translate(${x} ${y})` }, children);
const hued = (group, ...children) => svg("g", { class: hueOf(group) }, children);
const heading = (x, words) => text(x, 11, words.toUpperCase(), "heading");
const hueOf = (group) => (group === null || group === undefined ? undefined : `g${group % 6}`);

const range = (start, stop) =>
  Array.from({ length: Math.max(0, stop - start) }, (_, n) => start + n);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const number = (count) => count.toLocaleString("en-US");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const span = (start, stop) => (stop - start === 1 ? `${start}` : `${start}–${stop - 1}`);

// A figure is never scaled down, so that its text can be read. Below this width it is rearranged.
const WIDE_FIGURE = 600;
const isNarrow = (width) => width < WIDE_FIGURE;

// Widths are estimated and never measured, so that a figure is the same in every browser.
const LETTER = 0.56;

const WIDE =
  /[\u1100-\u115f\u2e80-\ua4cf\uac00-\ud7a3\uf900-\ufaff\ufe30-\ufe6f\uff00-\uff60\uffe0-\uffe6\u{20000}-\u{3ffff}]/u;
const EMOJI = /\p{Emoji_Presentation}|\ufe0f/u;
const SEGMENTER = new Intl.Segmenter("en");

// A letter is what a reader takes for one, such as a flag. Widths count Latin letters.
const lettersOf = (words) =>
  /^[ -~]*$/.test(words) ? [...words] : Array.from(SEGMENTER.segment(words), (one) => one.segment);
const letterWidth = (letter) => (EMOJI.test(letter) ? 2.3 : WIDE.test(letter) ? 2 : 1);
const widthOf = (words) => sum(lettersOf(words).map(letterWidth));

function clipped(words, width, size = 13) {
  const room = Math.max(2, Math.floor(width / (size * LETTER)));
  if (widthOf(words) <= room) return words;
  let used = 0;
  const kept = lettersOf(words).filter((letter) => (used += letterWidth(letter)) <= room - 1);
  return `${kept.join("")}…`;
}

function wrapped(words, width, size = 13) {
  const lines = [];
  for (const word of words.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && widthOf(longer) * size * LETTER <= width) lines[lines.length - 1] = longer;
    else lines.push(clipped(word, width, size));
  }
  return lines;
}

const LINE = 16;

// Words in as many lines as they need. `y` is the baseline of the first.
function paragraph(x, y, words, width, style, size = 13) {
  const lines = wrapped(words, width, style?.includes("bad") ? size * 1.12 : size);
  return {
    node: lines.map((one, place) => text(x, y + place * LINE, one, style)),
    height: lines.length * LINE,
  };
}

// A heading with a remark at its right, or below it where both do not fit.
function headed(x, title, remark, width) {
  const fits = title.length * 8.2 + widthOf(remark) * 6.3 < width - x;
  const below = !fits && remark && paragraph(x, 27, remark, width - x, "small soft", 11.5);
  return {
    node: [heading(x, title), below ? below.node : text(width, 11, remark, "small soft end")],
    extra: below ? below.height : 0,
  };
}
