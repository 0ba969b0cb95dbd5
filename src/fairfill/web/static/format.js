// The API counts in nanoseconds, millicores and bytes; people do not.

export const SECOND = 1e9;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const LENT = { vcore: "kubernetes.io/batch-cpu", memory: "kubernetes.io/batch-memory" };

const NAMES = new Map([
  ["vcore", "CPU"],
  ["memory", "Memory"],
  ["nvidia.com/gpu", "GPU"],
  [LENT.vcore, "Lent CPU"],
  [LENT.memory, "Lent memory"],
  ["pods", "Pods"],
]);
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const WHOLE = new Intl.NumberFormat(undefined, { maximumFractionDigits: 0 });
const ROUNDED = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const COMPACT = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });
const CENTS = new Intl.NumberFormat(undefined, { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const dateFormats = new Map();

export const nowNs = () => Date.now() * 1e6;
export const sum = (values) => values.reduce((total, value) => total + (value ?? 0), 0);
export const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);
export const share = (part, whole) => (whole > 0 ? (part ?? 0) / whole : 0);
export const number = (value) => (Math.abs(value) >= 100 ? WHOLE : ROUNDED).format(value ?? 0);
export const compact = (value) => COMPACT.format(value);
export const percent = (fraction) =>
  fraction > 0 && fraction < 0.005 ? "<1%" : `${WHOLE.format(fraction * 100)}%`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const sentence = (text) => text.replace(/^cpu\b|^./, (start) => start.toUpperCase());
export const resourceName = (resource) => NAMES.get(resource) ?? resource;
export const isCpu = (resource) => resource === "vcore" || resource === LENT.vcore;
export const isBytes = (resource) => /(memory|storage)$|^hugepages-/.test(resource);

export function money(value, currency) {
  return `${(Math.abs(value) < 0.1 && Number(value) ? ROUNDED : CENTS).format(value)} ${currency ?? ""}`.trim();
}

/** The unit that suits amounts up to `top`, and how much of the resource makes one. */
export function unitFor(resource, top) {
  if (isCpu(resource)) return { size: 1000, name: top === 1000 ? "core" : "cores" };
  if (!isBytes(resource)) return { size: 1, name: "" };
  const power = Math.min(6, Math.floor(Math.log2(Math.max(1, top)) / 10));
  return { size: 1024 ** power, name: BYTE_UNITS[power] };
}

export function amount(resource, value = 0) {
  const unit = unitFor(resource, value);
  return `${number(value / unit.size)} ${unit.name}`.trim();
}

/** `3 of 8 cores`, or `512 MiB of 2 TiB` when one unit would not suit both. */
export function amountOf(resource, part = 0, whole) {
  const { size } = unitFor(resource, whole);
  const isTiny = isBytes(resource) && part > 0 && part < size;
  return `${isTiny ? amount(resource, part) : number(part / size)} of ${amount(resource, whole)}`;
}

/** The resources that these sets name, the usual ones first. */
export function resourcesIn(...sets) {
  const order = [...NAMES.keys()];
  const rank = (name) => (order.includes(name) ? order.indexOf(name) : order.length);
  const names = new Set(
    sets.flatMap((set) => Object.keys(set ?? {}).filter((name) => set[name] && name !== "pods")),
  );
  return [...names].sort((a, b) => rank(a) - rank(b) || a.localeCompare(b));
}

/** CPU, memory and GPUs, and the rest of a capacity only where something asks for it. */
export function mainResources(capacity, ...asked) {
  const usual = ["vcore", "memory", "nvidia.com/gpu", ...resourcesIn(...asked)];
  return resourcesIn(capacity, ...asked).filter((name) => usual.includes(name) && name !== LENT.memory);
}

export function size(resources) {
  const part = (name) => {
    const text = amount(name, resources[name]);
    if (name === "vcore" || name === "memory") return text;
    return `${text} ${Object.values(LENT).includes(name) ? "lent" : resourceName(name)}`;
  };
  return resourcesIn(resources).map(part).join(" · ") || "–";
}

/** Resource-seconds as core-hours, GiB-hours and so on. */
export function hours(resource, seconds) {
  return seconds / 3600 / (isCpu(resource) ? 1000 : isBytes(resource) ? 2 ** 30 : 1);
}

export function hoursName(resource) {
  return `${isCpu(resource) ? "core" : isBytes(resource) ? "GiB" : resourceName(resource)}-hours`;
}

export function duration(span) {
  if (span > 0 && span < SECOND) return `${Math.max(1, Math.floor(span / 1e6))} ms`;
  const pairs = [
    [DAY, "d", HOUR, "h"],
    [HOUR, "h", MINUTE, "min"],
    [MINUTE, "min", SECOND, "s"],
  ];
  for (const [large, largeName, small, smallName] of pairs) {
    const rest = Math.floor((span % large) / small);
    if (span >= large)
      return `${Math.floor(span / large)} ${largeName}${rest ? ` ${rest} ${smallName}` : ""}`;
  }
  return `${number(Math.floor(Math.max(0, span) / 1e8) / 10)} s`;
}

/** In the browser's time zone. `parts` names some of `year month day time second`. */
export function date(moment, parts) {
  if (!dateFormats.has(parts)) {
    const options = {
      ...(parts.includes("year") && { year: "numeric" }),
      ...(parts.includes("month") && { month: "short" }),
      ...(parts.includes("day") && { day: "numeric" }),
      ...(parts.includes("time") && { hour: "2-digit", minute: "2-digit", hourCycle: "h23" }),
      ...(parts.includes("second") && { second: "2-digit" }),
    };
    dateFormats.set(parts, new Intl.DateTimeFormat(undefined, options));
  }
  return dateFormats.get(parts).format(moment / 1e6);
}

export function when(moment) {
  const isThisYear = new Date(moment / 1e6).getFullYear() === new Date().getFullYear();
  return date(moment, isThisYear ? "month day time second" : "year month day time");
}
