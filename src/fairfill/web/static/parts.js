// The pieces that every page is made of.
import { at } from "./charts.js";
import { h } from "./dom.js";

export function heading(title, note, ...actions) {
  return h("header.heading", h(".titles", h("h1", title), note && h("p.note", note)), h(".actions", actions));
}

export function card(title, ...content) {
  const [name, ...aside] = [title].flat();
  return h("section.card", { key: name, "aria-label": name }, h("header", h("h2", name), aside), content);
}

export function stat(name, value, note, ...rest) {
  return h(
    ".stat",
    { role: "group", "aria-label": name },
    h(".name", name),
    h(".value", value),
    h(".note", note),
    rest,
  );
}

export function badge(text, tone) {
  return h("span.badge", { class: tone }, text);
}

export function notice(tone, title, ...detail) {
  return h(".notice", { key: title, class: tone, role: "status" }, h("strong", title), h("span", detail));
}

export function empty(title, ...advice) {
  return h(".empty", h("strong", title), h("p", advice));
}

/** `parts` are [tone, amount], laid end to end; `marks` are [tone, amount]. */
export function meter(whole, parts, marks = []) {
  const fraction = (amount) => at(whole > 0 ? Math.min(1, Math.max(0, amount ?? 0) / whole) : 0);
  return h(
    ".meter",
    { "aria-hidden": "true" },
    h(
      ".track",
      parts.map(([tone, amount]) => h("i", { class: tone, style: { width: fraction(amount) } })),
    ),
    marks.map(([tone, amount]) => h("b", { class: tone, style: { left: fraction(amount) } })),
  );
}

/** Each column has a `name` and a `cell(row)`, and may have a class in `kind` and its own `header`. */
export function table(columns, rows, keyOf = () => "") {
  const shown = columns.filter(Boolean);
  const header = ({ name, kind, header, sorted }) =>
    h("th", { class: kind, scope: "col", "aria-sort": sorted }, header ?? name);
  const row = (item) =>
    h(
      "tr",
      { key: keyOf(item) },
      shown.map(({ cell, kind }) => h("td", { class: kind }, cell(item))),
    );
  return h(".scroller", h("table", h("thead", h("tr", shown.map(header))), h("tbody", rows.map(row))));
}

/** `pairs` are [name, value]; those without a value are left out. */
export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function chips(labels) {
  return h(
    "ul.chips",
    Object.entries(labels).map(([name, value]) => h("li", h("span", name), value && `=${value}`)),
  );
}
