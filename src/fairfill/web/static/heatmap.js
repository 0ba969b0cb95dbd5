// A cell for each node, drawn as one shape for each shade, so that 5,000 nodes cost a dozen elements.
import { legend, rectangle, shapes } from "./charts.js";
import { h } from "./dom.js";
import { explorable } from "./explore.js";

const SHADES = 10;
const LARGEST_CELL = 44;
const WANTED_HEIGHT = 380;

/** `levelOf` gives a fraction, or null when it is not known. */
export function heatMap({ label, items, levelOf, isMarked, describe, open }) {
  const width = Math.min(document.documentElement.clientWidth, 1800) - 64;
  const cell = Math.max(6, Math.min(LARGEST_CELL, Math.sqrt((width * WANTED_HEIGHT) / items.length)));
  const columns = Math.floor(width / cell);
  const rows = Math.ceil(items.length / columns);
  const cells = new Map();
  items.forEach((item, index) => {
    const [x, y] = [10 * (index % columns), 10 * Math.floor(index / columns)];
    const add = (tone, shape) => cells.set(tone, (cells.get(tone) ?? "") + shape);
    add(shade(levelOf(item)), rectangle(x + 0.5, y + 0.5, 9, 9));
    if (isMarked(item)) add("trouble", rectangle(x + 2.5, y + 2.5, 5, 5));
  });
  const explore = explorable({
    label,
    columns,
    length: items.length,
    itemAt: (x, y) => Math.floor(y * rows) * columns + Math.min(columns - 1, Math.floor(x * columns)),
    boxOf: (index) => [
      (index % columns) / columns,
      Math.floor(index / columns) / rows,
      1 / columns,
      1 / rows,
    ],
    describe: (index) => describe(items[index]),
    open: (index) => open(items[index]),
  });
  // Sorted, so that the marks are painted last.
  const paths = [...cells.keys()]
    .sort()
    .map((tone) => h("path.bar", { key: tone, class: tone, d: cells.get(tone) }));
  const scale = Array.from({ length: SHADES + 1 }, (_, step) => h("i.swatch", { class: `heat-${step}` }));
  const others = [
    cells.has("heat-unknown") && { name: "Not known", tone: "heat-unknown" },
    cells.has("trouble") && { name: "Needs attention", tone: "trouble" },
  ];
  return h(
    "figure.heat",
    h(
      ".cells",
      { ...explore, style: { "aspect-ratio": `${columns} / ${rows}` } },
      shapes(10 * columns, 10 * rows, paths),
    ),
    h("figcaption", h(".scale", "0%", h("span", scale), "100%"), legend(others.filter(Boolean))),
  );
}

function shade(level) {
  return level === null ? "heat-unknown" : `heat-${Math.max(0, Math.min(SHADES, Math.ceil(level * SHADES)))}`;
}
