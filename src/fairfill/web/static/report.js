// The replay report: the same charts, drawn from figures that the file itself holds.
import { barChart, seriesTone, timeChart, timeStep } from "./charts.js";
import { h, render } from "./dom.js";
import {
  SECOND,
  amount,
  count,
  duration,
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
const inHours = (value) => number(value / 3600);
// Name, format, and whether lower (-1) or higher (1) is better. Those that are zero in every run are left out.
const FIGURES = {
  meanWaitSeconds: ["Mean wait", seconds, -1],
  p95WaitSeconds: ["Wait, 95th percentile", seconds, -1],
  maxWaitSeconds: ["Longest wait", seconds, -1],
  meanBoundedSlowdown: ["Mean bounded slowdown", number, -1],
  utilization: ["CPU utilization", percent, 1],
  gpuUtilization: ["GPU utilization", percent, 1],
  jobs: ["Jobs", number, 0],
  skipped: ["Skipped", number, 0],
  unfinished: ["Unfinished", number, -1],
  coreSeconds: ["Core-hours", inHours, 0],
  gpuSeconds: ["GPU-hours", inHours, 0],
  preemptions: ["Preemptions", number, -1],
  preemptedCoreSeconds: ["Core-hours lost to preemption", inHours, -1],
  spanSeconds: ["From first job to last", seconds, -1],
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

function comparison(runs) {
  const cell = (run) => (key) => {
    const [, format, better] = FIGURES[key];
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
  const keys = Object.keys(FIGURES).filter((key) => key === "jobs" || runs.some((run) => run.figures[key]));
  const columns = [
    { name: "Figure", cell: (key) => FIGURES[key][0] },
    ...runs.map((run) => ({ name: run.name, kind: "figure", cell: cell(run) })),
  ];
  return card(
    ["Results", runs.length > 1 && h("span.note", `Changes are from ${runs[0].name}`)],
    table(columns, keys),
  );
}

function seriesOf(runs, valuesOf) {
  const shape = runs.length > 1 ? "line" : "area";
  return runs.map((run, index) => ({
    name: run.name,
    tone: seriesTone(index),
    shape,
    values: valuesOf(run),
  }));
}

function waitChart({ runs, waitBands }) {
  const label = "Jobs by their wait";
  const names = [...waitBands.map((most) => `< ${duration(most)}`), "longer"];
  const series = seriesOf(runs, (run) => run.waits);
  return card(
    label,
    h(".tall", barChart({ label, names, series, unit: { size: 1, name: "jobs" }, sideBySide: true })),
  );
}

function timeCharts({ runs, times }) {
  const overTime = (label, series, options) =>
    card(label, timeChart({ label, times, series, clock: replayClock, ...options }));
  const inUse = (resource) => {
    const capacities = [...new Set(runs.map((run) => run.capacity[resource]).filter(Boolean))];
    const limit = (most) => ({
      name: `Capacity, ${amount(resource, most)}`,
      tone: "neutral",
      shape: "limit",
      values: times.map(() => most),
    });
    const series = [
      ...seriesOf(runs, (run) => run.inUse[resource] ?? times.map(() => 0)),
      ...capacities.map(limit),
    ];
    return overTime(`${resourceName(resource)} in use`, series, { unitFor: (top) => unitFor(resource, top) });
  };
  const waiting = seriesOf(runs, (run) => run.waiting);
  return [resourcesIn(...runs.map((run) => run.inUse)).map(inUse), overTime("Jobs waiting", waiting)];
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
  h(".pair", comparison(report.runs), report.times.length > 0 && waitChart(report)),
  report.times.length
    ? [
        timeCharts(report),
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
