import { PARTITION, get } from "./api.js";
import { legend } from "./charts.js";
import { paged, textField } from "./controls.js";
import { h } from "./dom.js";
import { LENT, amount, amountOf, count, number, resourceName, mainResources } from "./format.js";
import { badge, card, empty, heading, meter, notice, table } from "./parts.js";
import { linkTo, linkWith } from "./route.js";

const RESOURCES_SHOWN = 4;

export const QUEUE_LEGEND = legend([
  { name: "In use", tone: "requested" },
  { name: "Borrowed beyond the guarantee", tone: "borrowed" },
  { name: "Waiting", tone: "backlog" },
  { name: "Guarantee", tone: "ink", shape: "mark" },
]);

export const queues = {
  async load() {
    const [root, health] = await Promise.all([get(`${PARTITION}/queues`), get("scheduler/healthcheck")]);
    const refusal = health.HealthChecks.find((check) => check.Name === "Queue file" && !check.Succeeded);
    return { root, refusal };
  },

  heading: () =>
    heading(
      "Queues",
      "Each bar runs to the most that the queue may use.",
      textField("search", "Find a queue", "search"),
    ),

  view({ root, refusal }, { query }) {
    const closed = new Set(query.closed?.split(","));
    const search = query.search?.toLowerCase();
    const rows = search
      ? walk(root).filter(({ queue }) => queue.queuename.includes(search))
      : walk(root, closed);
    const resources = mainResources(root.maxResource, root.allocatedResource, root.pendingResource);
    const columns = [
      {
        name: "Queue",
        cell: (row) => (search ? appsLink(row.queue, row.queue.queuename) : treeCell(row, closed)),
      },
      ...resources.slice(0, RESOURCES_SHOWN).map((resource) => ({
        name: resourceName(resource),
        kind: "gauge",
        cell: ({ queue, limits }) => queueMeter(queue, resource, limits),
      })),
      { name: "Running", kind: "figure", cell: ({ queue }) => runningApps(queue) },
      {
        name: "Waiting",
        kind: "figure",
        cell: ({ queue }) => (queue.waitingTasks ? badge(count(queue.waitingTasks, "task"), "warn") : "–"),
      },
    ];
    if (!rows.length)
      return card(
        "Queue tree",
        empty("No queue has that name", "Search for a part of its path, such as research."),
      );
    const tree = card(
      ["Queue tree", QUEUE_LEGEND],
      paged(rows, 200, (page) => table(columns, page, ({ queue }) => queue.queuename)),
      !root.children &&
        empty(
          "There are no queues under root yet",
          "They appear as work is submitted, or come from ",
          h("code", "fairfill serve --queues FILE"),
          ".",
        ),
    );
    const title = "The latest queue file was refused, so these queues are from the one before";
    return [refusal && notice("bad", title, refusal.DiagnosisMessage), tree];
  },
};

export const leafQueues = (root) => walk(root).filter(({ queue }) => queue.isLeaf);

export function queueMeter(queue, resource, limits) {
  const [used, pending, guaranteed] = [
    queue.allocatedResource,
    queue.pendingResource,
    queue.guaranteedResource,
  ].map((set) => set?.[resource] ?? 0);
  const limit = limits[resource] ?? 0;
  const borrowed = guaranteed ? Math.max(0, used - guaranteed) : 0;
  const parts = [
    ["requested", used - borrowed],
    ["borrowed", borrowed],
    ["backlog", pending],
  ];
  const note = borrowed
    ? `${amount(resource, borrowed)} borrowed`
    : guaranteed > 0 && `${amount(resource, guaranteed)} guaranteed`;
  return h(
    ".gauge",
    { title: `${amount(resource, guaranteed)} guaranteed, ${amount(resource, pending)} waiting` },
    h(".spread", h("span", amountOf(resource, used, limit)), h("span.note", note)),
    meter(limit, parts, guaranteed ? [["ink", guaranteed]] : []),
  );
}

/** Every queue in tree order, with the tightest maximum on its path for each resource. */
function walk(queue, closed = new Set(), depth = 0, above = {}) {
  const limits = { ...above };
  for (const [name, most] of Object.entries(queue.maxResource ?? {}))
    limits[name] = Math.min(most, above[name] ?? most);
  // The scheduler holds a queue's share of lent capacity to its own maximum, unless it names one for that.
  for (const [own, lent] of Object.entries(LENT)) {
    if (depth && lent in limits && !(lent in (queue.maxResource ?? {})))
      limits[lent] = Math.min(limits[lent], queue.maxResource?.[own] ?? Infinity);
  }
  const children = closed.has(queue.queuename) ? [] : (queue.children ?? []);
  return [{ queue, depth, limits }, ...children.flatMap((child) => walk(child, closed, depth + 1, limits))];
}

function appsLink({ queuename }, text) {
  return h("a.clamp", { href: linkTo("apps", "", { queue: queuename }), title: queuename }, text);
}

function treeCell({ queue, depth }, closed) {
  const path = queue.queuename;
  const toggled = closed.has(path) ? [...closed].filter((other) => other !== path) : [...closed, path];
  const onclick = () => location.replace(linkWith({ closed: toggled.join(",") }));
  return h(
    ".branch",
    { style: { "--depth": depth } },
    queue.children
      ? h("button.twist", {
          onclick,
          "aria-expanded": `${!closed.has(path)}`,
          "aria-label": `Queues under ${path}`,
        })
      : h("span.twist"),
    appsLink(queue, path.split(".").at(-1)),
    queue.status === "Draining" && badge("draining", "warn"),
  );
}

function runningApps({ runningApps = 0, maxRunningApps }) {
  if (maxRunningApps) return `${number(runningApps)} of ${count(maxRunningApps, "app")}`;
  return runningApps ? count(runningApps, "app") : "–";
}
