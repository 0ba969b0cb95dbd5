// One tab stop for a whole chart: the pointer or the arrow keys pick an item, and a tooltip describes it.
import { h, render } from "./dom.js";

const picked = new WeakMap();

/**
 * The attributes that make an element explorable. Places are fractions of its width and height.
 * `itemAt(x, y)` gives an index, `boxOf(index)` its [x, y, width, height], and `describe(index)` its tooltip.
 */
export function explorable({ label, length, itemAt, boxOf, describe, open, columns = 1 }) {
  const pick = (element, index) => {
    if (!(index >= 0 && index < length)) return hideTooltip(element);
    picked.set(element, index);
    showTooltip(element, boxOf(index), describe(index));
  };
  const point = ({ currentTarget: element, clientX, clientY }) => {
    const { left, top, width, height } = element.getBoundingClientRect();
    pick(element, itemAt((clientX - left) / width, (clientY - top) / height));
  };
  const moves = {
    ArrowLeft: -1,
    ArrowRight: 1,
    ArrowUp: -columns,
    ArrowDown: columns,
    Home: -length,
    End: length,
  };
  const openPicked = (element) => picked.has(element) && open?.(picked.get(element));
  return {
    class: open ? "explorable opens" : "explorable",
    role: "application",
    "aria-label": `${label}. Use the arrow keys to read it.`,
    tabindex: 0,
    onpointermove: point,
    onpointerdown: point,
    onpointerleave: ({ currentTarget, pointerType }) => pointerType === "mouse" && hideTooltip(currentTarget),
    onblur: ({ currentTarget }) => hideTooltip(currentTarget),
    onclick: ({ currentTarget }) => void openPicked(currentTarget),
    onkeydown: (event) => {
      const element = event.currentTarget;
      if (event.key === "Enter") openPicked(element);
      if (event.key === "Escape") hideTooltip(element);
      if (!(event.key in moves)) return;
      event.preventDefault();
      const outside = moves[event.key] < 0 ? length : -Math.min(moves[event.key], columns);
      // An update may have left fewer items than when one was picked.
      const from = picked.has(element) ? Math.min(picked.get(element), length - 1) : outside;
      pick(element, Math.max(0, Math.min(length - 1, from + moves[event.key])));
    },
  };
}

export function hideTooltip(element) {
  picked.delete(element);
  element?.removeAttribute("data-picked");
  document.getElementById("tooltip").hidden = true;
}

/** `lines` are [name, value, tone]. */
export function tooltipContent(title, lines) {
  const row = ([name, value, tone]) =>
    h(".line", tone && h("i.swatch", { class: tone }), h("span", name), h("b", value));
  return [h("strong", title), lines.filter(Boolean).map(row)];
}

function showTooltip(element, box, content) {
  for (const [at, name] of ["x", "y", "width", "height"].entries()) {
    element.style.setProperty(`--${name}`, `${100 * box[at]}%`);
  }
  element.setAttribute("data-picked", "");
  const tooltip = document.getElementById("tooltip");
  render(tooltip, content);
  tooltip.hidden = false;
  const { left, top, width, height } = element.getBoundingClientRect();
  const [start, end] = [left + box[0] * width, left + (box[0] + box[2]) * width];
  const x = end + 12 + tooltip.offsetWidth < innerWidth - 16 ? end + 12 : start - 12 - tooltip.offsetWidth;
  const y = Math.min(top + box[1] * height, innerHeight - tooltip.offsetHeight - 8);
  tooltip.style.translate = `${Math.max(4, x) + scrollX}px ${Math.max(4, y) + scrollY}px`;
}
