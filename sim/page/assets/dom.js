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
const fill = (id, ...children) => document.getElementById(id).replaceChildren(...present(children));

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

// Widths are estimated and never measured, so that a figure is the same in every browser.
const LETTER = 0.56;

function clipped(words, width, size = 13) {
  const letters = [...words];
  const room = Math.max(2, Math.floor(width / (size * LETTER)));
  return letters.length <= room ? words : `${letters.slice(0, room - 1).join("")}…`;
}

function wrapped(words, width, size = 13) {
  const lines = [];
  for (const word of words.split(" ")) {
    const longer = `${lines.at(-1)} ${word}`;
    if (lines.length && longer.length * size * LETTER <= width) lines[lines.length - 1] = longer;
    else lines.push(clipped(word, width, size));
  }
  return lines;
}
