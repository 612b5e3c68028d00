// What a reader would object to in the figures, at each of these steps. null is the one on show.
(steps) =>
  (steps ?? [null, START_UP, page.stops.at(-1)]).flatMap((step) => {
    if (step !== null) update({ step });
    const least = innerWidth <= 600 ? 11 : 9.5;
    const flaws = [...document.querySelectorAll("main svg.figure")].flatMap((figure) => {
      const frame = figure.getBoundingClientRect();
      const scale = frame.width / figure.viewBox.baseVal.width;
      const labels = [...figure.querySelectorAll("text")]
        .map((node) => ({ node, words: node.textContent, box: node.getBoundingClientRect() }))
        .filter(({ box }) => box.width);
      const meet = (one, other) =>
        Math.min(one.right, other.right) - Math.max(one.left, other.left) > 2 * scale &&
        Math.min(one.bottom, other.bottom) - Math.max(one.top, other.top) > 0.4 * one.height;
      const ofLabels = labels.flatMap(({ node, words, box }, place) => [
        (box.left < frame.left - 8 || box.right > frame.right + 8) && `outside: ${words}`,
        parseFloat(getComputedStyle(node).fontSize) * scale < least - 0.05 && `small: ${words}`,
        words.includes("…") && `cut off: ${words}`,
        ...labels
          .slice(0, place)
          .map((other) => meet(box, other.box) && `overlaps: ${words} and ${other.words}`),
      ]);
      return [...ofLabels, ...(figure.innerHTML.match(/="[^"]*NaN|undefined|>null</g) ?? [])];
    });
    const scrolls = document.documentElement.scrollWidth > innerWidth && "it scrolls sideways";
    return [...flaws, scrolls].filter(Boolean).map((flaw) => `${step}: ${flaw}`);
  });
