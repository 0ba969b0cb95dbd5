// Shapes are SVG that stretches to fit; text is HTML placed over it, so nothing is measured or redrawn on resize.
import { h } from "./dom.js";
import { explorable, tooltipContent } from "./explore.js";
import { DAY, HOUR, MINUTE, SECOND, compact, date, largest, number, sum } from "./format.js";

const TIME_STEPS = [
  ...[1, 2, 5, 10, 15, 30].map((step) => step * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((step) => step * MINUTE),
  ...[1, 2, 3, 6, 12].map((step) => step * HOUR),
  ...[1, 2, 7, 14, 30, 60, 90, 180, 360, 1800, 18000].map((step) => step * DAY),
];
const SERIES_TONES = 8;
const PLAIN = { size: 1, name: "" };

export const at = (fraction) => `${(100 * fraction).toFixed(3)}%`;
export const seriesTone = (index) => `series-${(index % SERIES_TONES) + 1}`;
export const rectangle = (x, y, width, height) => `M${x} ${y}h${width}v${height}h${-width}z`;

export function legend(series) {
  const entry = ({ name, tone, shape }) =>
    h("li", h("i.swatch", { class: `${tone} ${shape ?? ""}` }), h("span", name));
  return h("ul.legend", series.map(entry));
}

export function shapes(width, height, paths) {
  return h(
    "svg",
    { viewBox: `0 0 ${width} ${height}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    paths,
  );
}

/** Each series has a name, a tone, a value or null for each time, and a shape: `area`, `line` or `limit`. */
export function timeChart({
  label,
  times,
  series,
  unitFor = () => PLAIN,
  clock = localClock,
  whole = false,
  longestStep = Infinity,
}) {
  const [from, span] = [times[0], times.at(-1) - times[0]];
  const xs = times.map((time) => (time - from) / span);
  const scale = verticalScale(largest(series.map(({ values }) => largest(values))), unitFor, whole);
  const draw = ({ values, tone, shape }) => {
    const runs = [[]];
    values.forEach((value, index) => {
      if (value === null || times[index] - times[index - 1] > longestStep) runs.push([]);
      if (value !== null)
        runs.at(-1).push([(1000 * xs[index]).toFixed(1), (1000 - (1000 * value) / scale.top).toFixed(1)]);
    });
    const drawn = runs.filter((run) => run.length);
    const area = drawn.map((run) => `M${run[0][0]},1000L${run.join(" ")}V1000z`).join("");
    const line = drawn.map((run) => `M${run.join(" ")}h0`).join("");
    return [
      shape === "area" && h("path.area", { class: tone, d: area }),
      h("path.line", { class: `${tone} ${shape === "limit" ? shape : ""}`, d: line }),
    ];
  };
  const explore = explorable({
    label,
    length: times.length,
    itemAt: (x) =>
      xs.reduce((best, other, index) => (Math.abs(other - x) < Math.abs(xs[best] - x) ? index : best), 0),
    boxOf: (index) => [xs[index], 0, 0, 1],
    describe: (index) => {
      const line = ({ name, values, tone }) =>
        values[index] !== null && [name, scale.describe(values[index]), tone];
      return tooltipContent(clock.describe(times[index]), series.map(line));
    },
  });
  return frame(scale, clock.ticks(from, from + span), explore, series.flatMap(draw), series);
}

/** One bar for each of `names`, stacked unless `sideBySide`. `ticks` are [fraction, text]. */
export function barChart({ label, names, series, unit = PLAIN, ticks, sideBySide = false }) {
  const heights = names.map((_, index) =>
    (sideBySide ? largest : sum)(series.map(({ values }) => values[index])),
  );
  const scale = verticalScale(largest(heights), () => unit);
  const slot = 1000 / names.length;
  const width = Math.min(120, slot * (names.length > 150 ? 1 : 0.76));
  const stacked = names.map(() => 0);
  const draw = ({ values, tone }, order) => {
    const bar = (value, index) => {
      const height = (1000 * value) / scale.top;
      const left = index * slot + (slot - width) / 2;
      if (sideBySide)
        return rectangle(
          left + (order * width) / series.length,
          1000 - height,
          width / series.length,
          height,
        );
      stacked[index] += height;
      return value ? rectangle(left, 1000 - stacked[index], width, height) : "";
    };
    return h("path.bar", { class: tone, d: values.map(bar).join("") });
  };
  const explore = explorable({
    label,
    length: names.length,
    itemAt: (x) => Math.floor(x * names.length),
    boxOf: (index) => [index / names.length, 0, 1 / names.length, 1],
    describe: (index) => {
      const line = ({ name, values, tone }) =>
        (sideBySide || values[index] > 0) && [name, scale.describe(values[index]), tone];
      return tooltipContent(names[index], [
        ...series.map(line),
        !sideBySide && ["Total", scale.describe(heights[index])],
      ]);
    },
  });
  return frame(scale, ticks ?? barTicks(names), explore, series.map(draw), series);
}

export function barTicks(names) {
  const every = Math.ceil(names.length / 8);
  return names
    .map((name, index) => [(index + 0.5) / names.length, name])
    .filter((_, index) => index % every === 0);
}

export function timeAxis(ticks) {
  return h(
    ".x-axis",
    { "aria-hidden": "true" },
    ticks.map(([x, text]) => h("span", { style: { left: at(x) } }, text)),
  );
}

export const timeStep = (span) => TIME_STEPS.find((step) => span / step <= 7);

export const localClock = {
  describe: (time) => date(time, "month day time second"),
  ticks(from, to) {
    const step = timeStep(to - from);
    const parts =
      step < MINUTE ? "time second" : step < DAY ? "time" : step < 30 * DAY ? "month day" : "year month";
    const tick = new Date(from / 1e6);
    tick.setHours(0, 0, 0, 0);
    if (step >= 30 * DAY) tick.setDate(1);
    if (step < DAY) tick.setTime(+tick + (Math.floor((from - tick * 1e6) / step) * step) / 1e6);
    const ticks = [];
    while (tick * 1e6 <= to) {
      const isNewDay = step < DAY && tick.toTimeString().startsWith("00:00:00");
      if (tick * 1e6 >= from)
        ticks.push([(tick * 1e6 - from) / (to - from), date(tick * 1e6, isNewDay ? "month day" : parts)]);
      if (step >= 30 * DAY) tick.setMonth(tick.getMonth() + step / (30 * DAY));
      else if (step >= DAY) tick.setDate(tick.getDate() + step / DAY);
      else tick.setTime(+tick + step / 1e6);
    }
    return ticks;
  },
};

function verticalScale(highest, unitFor, whole = false) {
  const unit = unitFor(highest);
  const top = highest / unit.size || 1;
  const magnitude = 10 ** Math.floor(Math.log10(top / 4));
  const round = [1, 2, 5, 10].map((factor) => factor * magnitude).find((step) => top / step <= 5);
  const step = whole ? Math.max(1, round) : round;
  const ticks = Array.from({ length: Math.ceil(top / step - 1e-9) + 1 }, (_, index) => index * step);
  const describe = (value) => {
    const own = unitFor(value);
    return `${number(value / own.size)} ${own.name}`.trim();
  };
  return { top: ticks.at(-1) * unit.size, ticks, unit: unit.name, describe };
}

function frame(scale, ticks, explore, paths, series) {
  const rule = (tick) =>
    h(".rule", { style: { bottom: at(tick / scale.ticks.at(-1)) } }, h("span", compact(tick)));
  const plot = h(".plot", explore, scale.ticks.map(rule), shapes(1000, 1000, paths));
  return h("figure.chart", h(".unit", scale.unit), plot, timeAxis(ticks), legend(series));
}
