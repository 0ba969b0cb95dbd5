// The replay report: the same charts, drawn from figures that the file itself holds.
import { barChart, seriesTone, timeChart, timeStep } from "./charts.js";
import { h, render } from "./dom.js";
import {
  SECOND,
  amount,
  count,
  duration,
  hours,
  number,
  percent,
  resourceName,
  resourcesIn,
  sentence,
  size,
  unitFor,
} from "./format.js";
import { card, empty, heading, table } from "./parts.js";

const seconds = (value) => duration(value * SECOND);
// Name, format, and whether lower (-1) or higher (1) is better.
const FIGURES = {
  jobs: ["Jobs", number, 0],
  skipped: ["Skipped", number, 0],
  coreSeconds: ["Core-hours", (value) => number(hours("vcore", value * 1000)), 0],
  meanWaitSeconds: ["Mean wait", seconds, -1],
  maxWaitSeconds: ["Longest wait", seconds, -1],
  meanBoundedSlowdown: ["Mean bounded slowdown", number, -1],
  utilization: ["Utilization", percent, 1],
};

// A log's dates may be made up, so the charts count from its start.
const replayClock = {
  describe: (time) => `${duration(time)} after the start`,
  ticks(_, span) {
    const step = timeStep(span);
    return Array.from({ length: Math.floor(span / step) + 1 }, (_, index) => [
      (index * step) / span,
      index ? duration(index * step) : "start",
    ]);
  },
};

function figureFormat(key) {
  const words = sentence(
    key.replace(/Seconds$/, "").replace(/[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`),
  );
  return (
    FIGURES[key] ?? [words, key.endsWith("Seconds") ? seconds : number, /wait|slowdown/i.test(key) ? -1 : 0]
  );
}

function comparison(runs) {
  const cell = (run) => (key) => {
    const [, format, better] = figureFormat(key);
    const [value, first] = [run.figures[key], runs[0].figures[key]];
    if (value === undefined) return "–";
    const change = first ? value / first - 1 : 0;
    const tone = better ? (change * better > 0 ? "good" : "bad") : "neutral";
    return [
      Math.abs(change) >= 0.005 &&
        h("span.badge", { class: tone }, `${change > 0 ? "+" : "−"}${percent(Math.abs(change))}`),
      " ",
      format(value),
    ];
  };
  const keys = [...new Set(runs.flatMap((run) => Object.keys(run.figures)))];
  const columns = [
    { name: "Figure", cell: (key) => figureFormat(key)[0] },
    ...runs.map((run) => ({ name: run.name, kind: "figure", cell: cell(run) })),
  ];
  return card(
    ["Results", runs.length > 1 && h("span.note", `Changes are from ${runs[0].name}`)],
    table(columns, keys),
  );
}

function runCharts({ runs, times, waitBands }) {
  const each = (valuesOf) =>
    runs.map((run, index) => ({
      name: run.name,
      tone: seriesTone(index),
      shape: runs.length > 1 ? "line" : "area",
      values: valuesOf(run),
    }));
  const overTime = (label, series, options) =>
    card(label, timeChart({ label, times, series, clock: replayClock, ...options }));
  const inUse = (resource) => {
    const capacities = [...new Set(runs.map((run) => run.capacity[resource]).filter(Boolean))];
    const limits = capacities.map((most) => ({
      name: `Capacity, ${amount(resource, most)}`,
      tone: "neutral",
      shape: "limit",
      values: times.map(() => most),
    }));
    const series = [...each((run) => run.inUse[resource] ?? times.map(() => 0)), ...limits];
    return overTime(`${resourceName(resource)} in use`, series, { unitFor: (top) => unitFor(resource, top) });
  };
  const names = [...waitBands.map((most) => `< ${duration(most)}`), "longer"];
  const resources = resourcesIn(
    ...runs.map((run) => Object.fromEntries(Object.keys(run.inUse).map((name) => [name, 1]))),
  );
  return h(
    ".charts",
    resources.map(inUse),
    overTime(
      "Jobs waiting",
      each((run) => run.waiting),
    ),
    card(
      "Jobs by their wait",
      barChart({
        label: "Jobs by their wait",
        names,
        series: each((run) => run.waits),
        unit: { size: 1, name: "jobs" },
        sideBySide: true,
      }),
    ),
  );
}

function breakdown(title, runs, field) {
  const groups = runs.map((run) => new Map(run[field].map((group) => [group.name, group])));
  const names = [...new Set(groups.flatMap((own) => [...own.keys()]))];
  const wait = (group) =>
    group ? `${duration(group.meanWait)} (longest ${duration(group.longestWait)})` : "–";
  const columns = [
    { name: sentence(field.slice(0, -1)), cell: (name) => h("span.clamp", name || "none") },
    {
      name: "Jobs",
      kind: "figure",
      cell: (name) => number(groups.find((own) => own.has(name)).get(name).jobs),
    },
    ...runs.map((run, index) => ({
      name: run.name,
      kind: "figure",
      cell: (name) => wait(groups[index].get(name)),
    })),
  ];
  return card(title, table(columns, names));
}

const report = JSON.parse(document.getElementById("report").textContent);
const machines = [...new Set(report.runs.map((run) => size(run.capacity)))].join("; ");
render(
  document.querySelector(".page"),
  heading(
    `Replay of ${report.title}`,
    `${count(report.runs.length, "run")} of Fairfill's scheduler on ${machines}`,
  ),
  comparison(report.runs),
  report.times.length
    ? [
        runCharts(report),
        breakdown("Mean wait in the busiest queues", report.runs, "queues"),
        breakdown("Mean wait of the busiest users", report.runs, "users"),
      ]
    : card(
        "Charts",
        empty(
          "No job ran",
          "Check that the nodes are large enough, and that the queue file admits the jobs.",
        ),
      ),
);
