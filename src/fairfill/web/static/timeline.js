// One row for each task of an application, with a bar for each time that it ran.
import { at, legend, localClock, rectangle, shapes, timeAxis } from "./charts.js";
import { h } from "./dom.js";
import { explorable, tooltipContent } from "./explore.js";
import { SECOND, duration, largest, sentence, size, when } from "./format.js";

const ROW_PIXELS = 26;
const MOST_NAMED_ROWS = 16;
const KINDS = [
  { name: "Before it ran", tone: "backlog" },
  { name: "Running", tone: "info" },
  { name: "Succeeded", tone: "good" },
  { name: "Failed", tone: "bad" },
  { name: "Preempted or evicted", tone: "borrowed" },
  { name: "Other", tone: "neutral" },
];
const OUTCOME_TONES = {
  succeeded: "good",
  failed: "bad",
  lost: "bad",
  preempted: "borrowed",
  evicted: "borrowed",
};

export const taskName = (run) => run.name || run.taskId;
export const runTone = (run) =>
  run.placeholder ? "neutral" : run.outcome ? (OUTCOME_TONES[run.outcome] ?? "neutral") : "info";
export const runState = (run) => (run.placeholder ? "Room held" : sentence(run.outcome ?? "running"));

export function timeline(runs, submitted, now) {
  const rows = [...Map.groupBy(runs, (run) => run.taskId).values()];
  const from = runs.reduce((first, run) => Math.min(first, run.start), submitted);
  const span = Math.max(SECOND, largest(runs.map((run) => run.end ?? now)) - from);
  const isNamed = rows.length <= MOST_NAMED_ROWS;
  const gap = rows.length > 120 ? 0 : 0.2;
  const bars = new Map(KINDS.map(({ tone }) => [tone, ""]));
  const draw = (tone, row, start, end) => {
    const bar = rectangle(
      (1000 * (start - from)) / span,
      row + gap,
      Math.max(2, (1000 * (end - start)) / span),
      1 - 2 * gap,
    );
    bars.set(tone, bars.get(tone) + bar);
  };
  rows.forEach((own, row) => {
    own.forEach((run, order) => {
      const since = order ? own[order - 1].end : submitted;
      if (run.start - since > span / 500) draw("backlog", row, since, run.start);
      draw(runTone(run), row, run.start, run.end ?? now);
    });
  });
  const explore = explorable({
    label: "Tasks over time",
    length: rows.length,
    itemAt: (_, y) => Math.floor(y * rows.length),
    boxOf: (row) => [0, row / rows.length, 1, 1 / rows.length],
    describe: (row) =>
      tooltipContent(
        taskName(rows[row][0]),
        rows[row].slice(-3).flatMap((run) => describeRun(run, now)),
      ),
  });
  const ticks = localClock.ticks(from, from + span);
  const paths = [...bars].map(([tone, d]) => h("path.bar", { class: tone, d }));
  return h(
    "figure.chart.timeline",
    {
      class: isNamed && "named",
      style: { "--plot-height": `${Math.min(rows.length, MOST_NAMED_ROWS) * ROW_PIXELS}px` },
    },
    isNamed &&
      h(
        "ol.names",
        rows.map(([run]) => h("li.clamp", { title: taskName(run) }, taskName(run))),
      ),
    h(
      ".plot",
      explore,
      ticks.map(([x]) => h(".upright", { style: { left: at(x) } })),
      shapes(1000, rows.length, paths),
    ),
    timeAxis(ticks),
    legend(KINDS.filter(({ tone }) => bars.get(tone))),
  );
}

function describeRun(run, now) {
  return [
    [runState(run), duration((run.end ?? now) - run.start), runTone(run)],
    ["Started", when(run.start)],
    [run.nodeId, size(run.resource)],
  ];
}
