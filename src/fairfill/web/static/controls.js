// Controls whose state lives in the URL.
import { h } from "./dom.js";
import { number } from "./format.js";
import { currentRoute, linkWith } from "./route.js";

const TYPING_PAUSE_MS = 250;
const typing = new Map();

export function textField(name, label, type = "text") {
  const oninput = ({ target }) => {
    clearTimeout(typing.get(name));
    // Replacing keeps the back button from stepping through every letter.
    const apply = () => target.isConnected && location.replace(linkWith({ [name]: target.value.trim() }));
    typing.set(name, setTimeout(apply, TYPING_PAUSE_MS));
  };
  const value = currentRoute().query[name] ?? "";
  const input = h("input", {
    type,
    name,
    value,
    oninput,
    placeholder: label,
    "aria-label": label,
    autocomplete: "off",
  });
  return type === "date" ? h("label.field", label, input) : input;
}

/** `options` are [value, text]. */
export function menu(name, label, options, chosen, alsoChange = {}) {
  const onchange = ({ target }) => location.assign(linkWith({ ...alsoChange, [name]: target.value }));
  const choices = options.map(([value, text]) => h("option", { key: value, value }, text));
  return h("select", { name, "aria-label": label, value: chosen, onchange }, choices);
}

export function tabs(name, label, options, chosen) {
  const tab = ([value, text]) =>
    h("a", { href: linkWith({ [name]: value }), "aria-current": value === chosen && "true" }, text);
  return h(".tabs", { role: "group", "aria-label": label }, options.map(tab));
}

/** The URL's choice if it is one of `values`, and otherwise the first. */
export function chosenFrom(name, values) {
  const value = currentRoute().query[name];
  return values.includes(value) ? value : values[0];
}

export function pageButton(text, page) {
  const href = page === null ? null : linkWith({ page });
  return h(
    "a.button",
    { href, role: "link", "aria-disabled": !href && "true", tabindex: href ? null : -1 },
    text,
  );
}

/** Shows one page of `rows` by `show`, with buttons if there are more. */
export function paged(rows, pageSize, show) {
  const last = Math.max(1, Math.ceil(rows.length / pageSize));
  const page = Math.min(last, Math.max(1, parseInt(currentRoute().query.page, 10) || 1));
  const [start, end] = [(page - 1) * pageSize, Math.min(rows.length, page * pageSize)];
  const pager = h(
    "footer.pager",
    h("span.note", `${number(start + 1)}–${number(end)} of ${number(rows.length)}`),
    pageButton("Previous", page > 1 ? page - 1 : null),
    pageButton("Next", page < last ? page + 1 : null),
  );
  return [show(rows.slice(start, end)), last > 1 && pager];
}
