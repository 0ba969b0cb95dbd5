// Pages describe themselves with `h`, and `render` changes only what differs, so scroll and focus stay put.
// Strings only ever become text nodes and attribute values: nothing here parses markup.

const SVG_TAGS = new Set(["svg", "path"]);
const described = new WeakMap();

/** `h("a.button.small", { href }, "Text")`. The attributes may be left out; `key` names a row that may move. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasAttributes = rest[0]?.constructor === Object;
  const attributes = hasAttributes ? rest.shift() : {};
  const className = [...classes, attributes.class].filter(Boolean).join(" ");
  return new Description(tag || "div", { ...attributes, class: className || null }, flatten(rest));
}

export function render(parent, ...content) {
  const focused = document.activeElement;
  patchChildren(parent, flatten(content));
  if (focused.isConnected && document.activeElement === document.body) focused.focus({ preventScroll: true });
}

class Description {
  constructor(tag, attributes, children) {
    Object.assign(this, { tag, attributes, children });
  }
}

// An absent child keeps its place as empty text, so that a banner's arrival does not shift its siblings.
function flatten(children) {
  const isAbsent = (child) => child === false || child === null || child === undefined;
  return children
    .flat(9)
    .map((child) => (child instanceof Description ? child : isAbsent(child) ? "" : `${child}`));
}

function patchChildren(parent, children) {
  const old = byIdentity([...parent.childNodes], (node) => described.get(node));
  const wanted = byIdentity(children, (child) => child);
  for (const [identity, node] of old) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, child] of wanted) {
    const node = old.get(identity) ?? create(child);
    if (child.tag) patch(node, child);
    else if (node.data !== child) node.data = child;
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** A child is known by its key, or else as the nth of its kind. */
function byIdentity(items, describe) {
  const counts = new Map();
  return new Map(
    items.map((item) => {
      const description = describe(item);
      const kind = `${description?.tag} ${description?.attributes?.key}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${counts.get(kind)} ${kind}`, item];
    }),
  );
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
}

function patch(element, description) {
  const before = described.get(element)?.attributes ?? {};
  described.set(element, description);
  patchChildren(element, description.children);
  for (const name of Object.keys({ ...before, ...description.attributes })) {
    const value = description.attributes[name];
    if (name === "key" || value === before[name]) continue;
    if (name.startsWith("on")) element[name] = value ?? null;
    else if (name === "style") patchStyle(element, before.style, value);
    else if (name === "value") patchValue(element, value ?? "");
    else if (value === false || value === null || value === undefined) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
}

// The content security policy forbids style attributes, but not these calls.
function patchStyle(element, before, style = {}) {
  for (const name of Object.keys({ ...before, ...style })) element.style.setProperty(name, style[name] ?? "");
}

function patchValue(element, value) {
  if (element.tagName !== "INPUT" || element !== document.activeElement) element.value = value;
}
