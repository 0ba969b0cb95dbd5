import { PARTITION, get, request } from "./api.js";
import { secondsOf, stateBadge } from "./applications.js";
import { paged } from "./controls.js";
import { h } from "./dom.js";
import {
  amount,
  count,
  duration,
  hours,
  hoursName,
  money,
  nowNs,
  number,
  percent,
  resourceName,
  resourcesIn,
  sentence,
  share,
  size,
  when,
} from "./format.js";
import { badge, card, chips, empty, facts, heading, meter, notice, stat, table } from "./parts.js";
import { linkTo } from "./route.js";
import { runState, runTone, taskName, timeline } from "./timeline.js";

const INTERRUPTIONS_SHOWN = 10;
const USAGE_PARTS = {
  resourceUsage: "Ran",
  preemptedResource: "Preempted or evicted",
  placeholderResource: "Held for the gang",
};

export const application = {
  async load({ name, query: { run } }) {
    const path = `${PARTITION}/application/${encodeURIComponent(name)}`;
    const response = await request(path, { run, brief: true });
    const app = {
      tasks: [],
      waiting: [],
      ...(await response.json()),
      hasMoreTasks: response.headers.has("Link"),
    };
    // The rest of the page is still worth showing while the ledger is away.
    const bill = await get("usage", { application: name, by: "application" }).catch(() => null);
    return { ...app, bill };
  },

  heading: ({ name }, app) =>
    heading(
      [name, app && stateBadge(app)],
      [h("a", { href: linkTo("apps") }, "Applications"), app?.labels?.name && ` / ${app.labels.name}`],
    ),

  view(app) {
    // The scheduler's clock, which may differ from this browser's.
    const isRunning = app.tasks.some((run) => !run.end);
    const now = isRunning ? app.submissionTime + app.waitTime + app.elapsedTime : nowNs();
    const message = app.rejectedMessage || app.message;
    const interrupted = app.tasks.filter((run) => ["preempted", "evicted", "lost"].includes(run.outcome));
    return [
      message &&
        notice(/Fail|Reject/.test(app.applicationState) ? "bad" : "info", app.applicationState, message),
      app.incomplete && notice("warn", "Some tasks are missing", sentence(app.incomplete)),
      app.hasMoreTasks &&
        notice("info", `The first ${count(app.tasks.length, "task")} are shown`, "The API lists the rest."),
      h(
        ".stats",
        stat("Waited", duration(app.waitTime), `Submitted ${when(app.submissionTime)}`),
        stat(
          "Ran",
          app.elapsedTime ? duration(app.elapsedTime) : "–",
          app.finishedTime ? `Finished ${when(app.finishedTime)}` : "Not finished",
        ),
        stat(
          "Peak size",
          size(app.maxUsedResource),
          app.pendingResource && `Waiting for ${size(app.pendingResource)}`,
        ),
        costStat(app),
      ),
      app.waiting.length > 0 && card("Why it waits", h("ul.rows", app.waiting.map(waitRow))),
      card(
        "Timeline",
        app.tasks.length
          ? timeline(app.tasks, app.submissionTime, now)
          : empty(
              "No task has started",
              app.finishedTime ? "It ended before any could." : "Each appears here once it is on a node.",
            ),
      ),
      interrupted.length > 0 && interruptions(interrupted),
      h(
        ".pair",
        card("Requested and used", measuredUse(app.measured)),
        card("Resources held", usageTable(app.resourceHistory)),
      ),
      app.tasks.length > 0 &&
        card(
          "Tasks",
          paged(app.tasks, 25, (runs) => taskTable(runs, now)),
        ),
      card("Details", details(app)),
    ];
  },
};

function costStat({ bill, run }) {
  if (!bill) return stat("Cost", "–", "The ledger did not answer");
  if (!("cost" in bill.total)) return stat("Cost", "–", ["Set prices with ", h("code", "serve --prices")]);
  return stat(
    "Cost",
    money(bill.rows.find(({ key }) => key.run === run)?.cost ?? 0, bill.currency),
    "At the current prices",
  );
}

function waitRow({ cause, message, tasks, resource, position, expectedStart, neverFits }) {
  const expected = expectedStart ? ` · expected to start ${when(expectedStart)}` : "";
  return h(
    "li",
    h(".inline", h("strong", sentence(cause)), neverFits && badge("can never start", "bad")),
    h("p", sentence(message)),
    h(
      "p.note",
      `${count(tasks, "task")} · ${size(resource)} · number ${number(position)} in its queue${expected}`,
    ),
  );
}

function interruptions(runs) {
  const row = (run) =>
    h(
      "li",
      h(".inline", badge(runState(run), runTone(run)), h("strong.clamp", taskName(run))),
      h("p", sentence(run.detail ?? "")),
      h("p.note", `${when(run.end)} on ${run.nodeId}, after ${duration(run.end - run.start)}`),
    );
  const note =
    runs.length > INTERRUPTIONS_SHOWN && `The latest ${INTERRUPTIONS_SHOWN} of ${number(runs.length)}`;
  const latest = runs.toSorted((a, b) => b.end - a.end).slice(0, INTERRUPTIONS_SHOWN);
  return card(["Evictions", h("span.note", note)], h("ul.rows", latest.map(row)));
}

function measuredUse(measured) {
  if (!measured)
    return empty(
      "Nothing has been measured",
      "Real use appears once a node's agent has reported on a running task.",
    );
  const row = (name, used, requested, format) =>
    h(
      "li",
      h(
        ".spread",
        h("strong", name),
        h(
          "span",
          requested
            ? `${format(used)} of ${format(requested)} requested · ${percent(share(used, requested))}`
            : `${format(used)}, none requested`,
        ),
      ),
      meter(Math.max(used, requested), [["used", used]], used > requested ? [["ink", requested]] : []),
    );
  return h(
    "ul.rows",
    row("CPU time", measured.cpuTime, measured.requestedCpuTime, duration),
    row("Peak memory", measured.peakMemory, measured.requestedMemory, (bytes) => amount("memory", bytes)),
    h("li.note", `Summed over ${count(measured.tasks, "measured task")}.`),
  );
}

function usageTable(history) {
  const resources = resourcesIn(...Object.values(history).flatMap(Object.values));
  if (!resources.length)
    return empty("Nothing has been held yet", "Time counts from the moment that a task starts.");
  const cell = (part) => (resource) => {
    const held = hours(resource, secondsOf(history[part], resource));
    const name = hoursName(resource);
    return held < 0.1
      ? `${number(held * 3600)} ${name.replace("hours", "seconds")}`
      : `${number(held)} ${name}`;
  };
  const parts = Object.entries(USAGE_PARTS).filter(([part]) => history[part]);
  return table(
    [
      { name: "Resource", cell: resourceName },
      ...parts.map(([part, name]) => ({ name, kind: "figure", cell: cell(part) })),
    ],
    resources,
  );
}

function taskTable(runs, now) {
  const outcome = (run) =>
    h(
      ".inline",
      badge(runState(run), runTone(run)),
      run.exitCode > 0 && h("span.note", `exit ${run.exitCode}`),
      h("span.note.clamp", { title: run.detail }, run.detail),
    );
  const columns = [
    { name: "Task", cell: (run) => h("span.clamp", { title: taskName(run) }, taskName(run)) },
    { name: "Outcome", cell: outcome },
    { name: "Node", cell: (run) => h("a.clamp", { href: linkTo("nodes", run.nodeId) }, run.nodeId) },
    { name: "Requested", cell: (run) => size(run.resource) },
    { name: "CPU time", kind: "figure", cell: (run) => ("cpuTime" in run ? duration(run.cpuTime) : "–") },
    {
      name: "Peak memory",
      kind: "figure",
      cell: (run) => ("peakMemory" in run ? amount("memory", run.peakMemory) : "–"),
    },
    { name: "Started", kind: "figure", cell: (run) => when(run.start) },
    {
      name: "Ran",
      kind: "figure",
      cell: (run) => (run.estimated ? "about " : "") + duration((run.end ?? now) - run.start),
    },
  ];
  return table(columns, runs, (run) => `${run.taskId} ${run.start}`);
}

function details(app) {
  const filter = (name, value) => value && h("a", { href: linkTo("apps", "", { [name]: value }) }, value);
  const gang = ({ taskGroupName, count: members, minResource }) =>
    `${taskGroupName}: ${number(members)} × ${size(minResource)}`;
  return facts([
    ["User", filter("user", app.user)],
    ["Groups", app.groups?.join(", ")],
    ["Queue", filter("queue", app.queueName)],
    ["Namespace", filter("namespace", app.namespace)],
    ["Gang", app.placeholderData?.map(gang).join("; ")],
    ["Labels", app.labels && chips(app.labels)],
    [
      "States",
      app.stateLog
        ?.slice(-8)
        .map(({ time, applicationState }) => h("div", `${applicationState}, ${when(time)}`)),
    ],
  ]);
}
