import { PARTITION, get } from "./api.js";
import { timeChart } from "./charts.js";
import { chosenFrom, tabs } from "./controls.js";
import { h } from "./dom.js";
import {
  HOUR,
  LENT,
  MINUTE,
  amount,
  amountOf,
  count,
  number,
  percent,
  resourceName,
  mainResources,
  sentence,
  share,
  sum,
  unitFor,
} from "./format.js";
import { card, empty, heading, meter, notice, stat } from "./parts.js";
import { QUEUE_LEGEND, leafQueues, queueMeter } from "./queues.js";
import { linkTo } from "./route.js";

const SPANS = { "1h": HOUR, "6h": 6 * HOUR, "24h": 24 * HOUR };
const RESOURCES_SHOWN = 3;
const QUEUES_SHOWN = 5;
const HISTORY_KEPT_MS = 10_000; // The scheduler samples no more often, and a day of samples is large.
const LONGEST_STEP = 5 * MINUTE; // Over a longer one the scheduler was down, so no line is drawn.

let kept = { samples: [], at: -Infinity };

export const overview = {
  async load() {
    const [summary, history, root] = await Promise.all([
      get("overview"),
      recentHistory(),
      get(`${PARTITION}/queues`),
    ]);
    return { ...summary, history, root };
  },

  heading() {
    const spans = Object.keys(SPANS);
    return heading(
      "Overview",
      null,
      tabs(
        "span",
        "Time shown",
        spans.map((span) => [span, span]),
        chosenFrom("span", spans),
      ),
    );
  },

  view({ now, nodes, waiting, problems, history, root }) {
    const since = now.timestamp - SPANS[chosenFrom("span", Object.keys(SPANS))];
    const samples = [
      ...history.filter(({ timestamp }) => timestamp >= since && timestamp < now.timestamp),
      now,
    ];
    const resources = mainResources(now.capacity, now.requested).slice(0, RESOURCES_SHOWN);
    return [
      problems.map((problem) => notice("bad", problem.Name, problem.DiagnosisMessage)),
      !nodes &&
        notice("warn", "There are no nodes", "Nothing can start until the cluster has a node that is ready."),
      h(
        ".stats",
        stat(
          "Running",
          count(now.runningTasks, "task"),
          `${count(now.runningApps, "app")} on ${count(nodes, "node")}`,
        ),
        stat(
          "Waiting",
          count(now.waitingTasks, "task"),
          waiting.length ? `Main cause: ${waiting[0].cause}` : "No backlog",
        ),
        resources.map((resource) => resourceStat(resource, now)),
        now.lendable.vcore > 0 && lentStat(now),
      ),
      samples.length > 1 &&
        h(
          ".charts.compact",
          resources.map((resource) => resourceChart(resource, samples)),
          taskChart(samples),
        ),
      h(".pair", waitingCard(waiting), queuesCard(root)),
    ];
  },
};

async function recentHistory() {
  if (performance.now() - kept.at > HISTORY_KEPT_MS)
    kept = { samples: await get("history/capacity"), at: performance.now() };
  return kept.samples;
}

function resourceStat(resource, { capacity, requested, measured, used }) {
  const whole = capacity[resource];
  const isMeasured = measured[resource] > 0 && resource in used;
  const reallyUsed =
    isMeasured && h("small.used", `${percent(share(used[resource], measured[resource]))} used`);
  return stat(
    `${resourceName(resource)} requested`,
    [percent(share(requested[resource], whole)), reallyUsed],
    amountOf(resource, requested[resource], whole),
    meter(whole, [["requested", requested[resource]]]),
  );
}

function lentStat({ lendable, lent }) {
  const note = `of ${amount("vcore", lendable.vcore)} that lie idle`;
  return stat(
    "Lent to offline work",
    amount("vcore", lent.vcore),
    note,
    meter(lendable.vcore, [["lent", lent.vcore]]),
  );
}

function resourceChart(resource, samples) {
  const of = (field, otherwise) => samples.map((sample) => sample[field][resource] ?? otherwise);
  const series = [
    { name: "Requested", tone: "requested", shape: "area", values: of("requested", 0) },
    { name: "Used", tone: "used", shape: "area", values: of("used", null) },
    {
      name: "Lent",
      tone: "lent",
      shape: "area",
      values: of("lent", resource in LENT && of("lendable").some(Boolean) ? 0 : null),
    },
    { name: "Capacity", tone: "neutral", shape: "limit", values: of("capacity", 0) },
  ].filter(({ values }) => values.some((value) => value !== null));
  const { measured, capacity } = samples.at(-1);
  const coverage = share(measured[resource], capacity[resource]);
  const note =
    resource in LENT &&
    coverage < 0.9 &&
    (coverage ? `Use is measured on ${percent(coverage)} of it` : "No agent measures real use");
  const label = `${resourceName(resource)} over time`;
  const times = samples.map(({ timestamp }) => timestamp);
  return card(
    [resourceName(resource), h("span.note", note)],
    timeChart({ label, times, series, longestStep: LONGEST_STEP, unitFor: (top) => unitFor(resource, top) }),
  );
}

function taskChart(samples) {
  const series = [
    {
      name: "Running",
      tone: "requested",
      shape: "area",
      values: samples.map(({ runningTasks }) => runningTasks),
    },
    {
      name: "Waiting",
      tone: "waiting",
      shape: "area",
      values: samples.map(({ waitingTasks }) => waitingTasks),
    },
  ];
  return card(
    "Tasks",
    timeChart({
      label: "Tasks over time",
      times: samples.map(({ timestamp }) => timestamp),
      series,
      whole: true,
      longestStep: LONGEST_STEP,
    }),
  );
}

function waitingCard(causes) {
  const tasks = sum(causes.map((cause) => cause.tasks));
  const row = (cause) =>
    h(
      "li",
      { key: cause.cause },
      h(
        ".spread",
        h("strong", sentence(cause.cause)),
        h("span.note", `${count(cause.tasks, "task")} in ${count(cause.applications, "application")}`),
      ),
      meter(tasks, [["waiting", cause.tasks]]),
      h(
        "p.note",
        h("a", { href: linkTo("apps", cause.exampleApplication) }, cause.exampleApplication),
        `: ${cause.exampleMessage}`,
      ),
    );
  return card(
    "Why work waits",
    causes.length
      ? h("ul.rows", causes.map(row))
      : empty("Nothing is waiting", "When a task cannot start, the cause appears here."),
  );
}

function queuesCard(root) {
  const held = (queue) => queue.allocatedResource?.vcore ?? 0;
  const busy = leafQueues(root).filter(({ queue }) => queue.runningApps || queue.waitingTasks);
  const row = ({ queue, limits }) =>
    h(
      "li.beside",
      { key: queue.queuename },
      h(
        "div",
        h("a.clamp", { href: linkTo("apps", "", { queue: queue.queuename }) }, queue.queuename),
        h(
          ".note",
          `${number(queue.runningApps)} running · ${count(queue.waitingTasks ?? 0, "task")} waiting`,
        ),
      ),
      queueMeter(queue, "vcore", limits),
    );
  const rows = busy
    .sort((a, b) => held(b.queue) - held(a.queue))
    .slice(0, QUEUES_SHOWN)
    .map(row);
  const advice = [
    "Run ",
    h("code", "fairfill submit -- sleep 60"),
    ", or create a pod with ",
    h("code", "schedulerName: fairfill"),
    ".",
  ];
  return card(
    ["Busiest queues", h("a", { href: linkTo("queues") }, "All queues")],
    rows.length ? [h("ul.rows", rows), QUEUE_LEGEND] : empty("Nothing is running", advice),
  );
}
