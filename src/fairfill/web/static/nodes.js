import { PARTITION, get } from "./api.js";
import { chosenFrom, menu, paged, tabs, textField } from "./controls.js";
import { h } from "./dom.js";
import { tooltipContent } from "./explore.js";
import {
  LENT,
  amountOf,
  count,
  mainResources,
  number,
  percent,
  resourceName,
  resourcesIn,
  share,
} from "./format.js";
import { heatMap } from "./heatmap.js";
import { badge, card, empty, heading, meter, table } from "./parts.js";
import { linkTo } from "./route.js";

const BY_NAME = new Intl.Collator(undefined, { numeric: true });
const ORDERS = [
  ["name", "By name"],
  ["load", "Fullest first"],
  ["trouble", "Needing attention"],
];

export const nodes = {
  refreshMs: 5000,

  async load() {
    const found = await get(`${PARTITION}/nodes`, { brief: true });
    return found.sort((a, b) => BY_NAME.compare(a.nodeID, b.nodeID));
  },

  heading: (_, all) =>
    heading("Nodes", all && count(all.length, "node"), textField("search", "Find a node", "search")),

  view(all, { query }) {
    if (!all.length)
      return h(
        "section.card",
        empty(
          "There are no nodes",
          "They appear as the cluster reports them; compare with ",
          h("code", "kubectl get nodes"),
          ".",
        ),
      );
    const resources = resourcesIn(...all.map((node) => node.capacity));
    const measures = measuresOf(
      resources,
      all.some((node) => node.agent),
    );
    const chosen = chosenFrom("by", [...measures.keys()]);
    const { name: label, levelOf } = measures.get(chosen);
    const order = chosenFrom(
      "order",
      ORDERS.map(([value]) => value),
    );
    const shown = all.filter(
      (node) =>
        node.nodeID.toLowerCase().includes(query.search?.toLowerCase() ?? "") &&
        (order !== "trouble" || troubles(node).length),
    );
    if (order === "load") shown.sort((a, b) => (levelOf(b) ?? -1) - (levelOf(a) ?? -1));
    const map = () =>
      heatMap({
        label: `${label} on each node`,
        items: shown,
        levelOf,
        isMarked: (node) => troubles(node).length > 0,
        describe: (node) => describeNode(node, measures),
        open: (node) => location.assign(linkTo("nodes", node.nodeID)),
      });
    const controls = h(
      ".actions",
      menu(
        "by",
        "Colour by",
        [...measures].map(([value, { name }]) => [value, name]),
        chosen,
      ),
      tabs("order", "Order", ORDERS, order),
    );
    return [
      card(
        ["Heat map", controls],
        shown.length
          ? map()
          : empty("No node matches", h("a", { href: linkTo("nodes") }, "Show all nodes"), "."),
      ),
      shown.length > 0 &&
        h(
          "section.card",
          paged(shown, 25, (page) => nodeTable(page)),
        ),
    ];
  },
};

export const requested = (node, resource) =>
  (node.allocated?.[resource] ?? 0) + (node.occupied?.[resource] ?? 0);

/** Each is [text, tone]. */
export function troubles({ schedulable, agent }) {
  const controls = (agent?.status.controls ?? []).filter(
    ({ state }) => state === "failed" || state === "unsupported",
  );
  return [
    !schedulable && ["unschedulable", "warn"],
    agent?.quiet && ["agent is quiet", "bad"],
    agent?.status.paused && ["lending paused", "warn"],
    ...controls.map(({ name, state }) => [`${name} ${state}`, state === "failed" ? "bad" : "warn"]),
  ].filter(Boolean);
}

function measuresOf(resources, hasAgents) {
  const requestedShare = (resource) => (node) =>
    node.capacity?.[resource] ? share(requested(node, resource), node.capacity[resource]) : null;
  const usedShare =
    (resource) =>
    ({ agent }) => {
      if (!agent || agent.quiet || !(resource in agent.status.online)) return null;
      return share(
        agent.status.online[resource] + (agent.status.offline[resource] ?? 0),
        agent.status.capacity[resource],
      );
    };
  return new Map([
    ...(resources.length ? resources : ["vcore"]).map((resource) => [
      resource,
      { name: `${resourceName(resource)} requested`, levelOf: requestedShare(resource) },
    ]),
    ...(hasAgents ? Object.keys(LENT) : []).map((resource) => [
      `used-${resource}`,
      { name: `${resourceName(resource)} really used`, levelOf: usedShare(resource) },
    ]),
  ]);
}

function describeNode(node, measures) {
  const levels = [...measures.values()].map(
    ({ name, levelOf }) => levelOf(node) !== null && [name, percent(levelOf(node))],
  );
  return tooltipContent(node.nodeID, [
    ...levels,
    ["Tasks", number(node.tasks)],
    ...troubles(node).map(([text, tone]) => [text, "", tone]),
  ]);
}

function nodeTable(page) {
  const capacity = Object.assign({}, ...page.map((node) => node.capacity));
  const resources = mainResources(capacity, ...page.map((node) => node.allocated));
  const gauge = (resource) => (node) => {
    const [whole, taken] = [node.capacity?.[resource], requested(node, resource)];
    if (!whole) return "–";
    const figures = h(
      ".spread",
      h("span", amountOf(resource, taken, whole)),
      h("span.note", percent(share(taken, whole))),
    );
    return h(".gauge", figures, meter(whole, [["requested", taken]]));
  };
  const status = (node) =>
    h(
      ".inline",
      troubles(node).length
        ? troubles(node).map(([text, tone]) => badge(text, tone))
        : badge("ready", "good"),
    );
  const columns = [
    { name: "Node", cell: (node) => h("a.clamp", { href: linkTo("nodes", node.nodeID) }, node.nodeID) },
    { name: "Status", cell: status },
    ...resources.slice(0, 3).map((resource) => ({
      name: `${resourceName(resource)} requested`,
      kind: "gauge",
      cell: gauge(resource),
    })),
    { name: "Tasks", kind: "figure", cell: (node) => number(node.tasks) },
  ];
  return table(columns, page, (node) => node.nodeID);
}
