import { PARTITION, get } from "./api.js";
import { legend } from "./charts.js";
import { paged } from "./controls.js";
import { h } from "./dom.js";
import {
  LENT,
  amount,
  amountOf,
  count,
  percent,
  resourceName,
  resourcesIn,
  sentence,
  share,
  size,
  when,
} from "./format.js";
import { requested } from "./nodes.js";
import { badge, card, empty, heading, meter, notice, stat, table } from "./parts.js";
import { linkTo } from "./route.js";

const CONTROL_TONES = { enforced: "good", unsupported: "warn", failed: "bad", off: "neutral" };

export const node = {
  isPersonal: true,

  load: ({ name }) => get(`${PARTITION}/node/${encodeURIComponent(name)}`),

  heading({ name }, shown) {
    const instanceType = shown?.attributes?.["si/instance-type"];
    const status = shown && (shown.schedulable ? badge("ready", "good") : badge("unschedulable", "warn"));
    return heading(
      [name, status],
      [h("a", { href: linkTo("nodes") }, "Nodes"), instanceType && ` / ${instanceType}`],
    );
  },

  view(shown) {
    const { agent, capacity = {}, allocations = [], foreignAllocations = [] } = shown;
    const requestStat = (resource) => {
      const taken = requested(shown, resource);
      const bar = meter(capacity[resource], [
        [Object.values(LENT).includes(resource) ? "lent" : "requested", taken],
      ]);
      return stat(
        `${resourceName(resource)} requested`,
        percent(share(taken, capacity[resource])),
        amountOf(resource, taken, capacity[resource]),
        bar,
      );
    };
    const others =
      foreignAllocations.length > 0 &&
      `Other schedulers' ${count(foreignAllocations.length, "pod")} take ${size(shown.occupied)}`;
    return [
      agent?.quiet &&
        notice(
          "bad",
          "The agent has gone quiet",
          `Its last report came ${when(agent.reportedAt)}. Check that it is running and can reach the scheduler.`,
        ),
      agent?.status.paused && notice("warn", "Lending is paused", sentence(agent.status.paused)),
      h(".stats", resourcesIn(capacity).map(requestStat)),
      agent
        ? [
            card(["Real use", h("span.note", `Reported ${when(agent.reportedAt)}`)], realUse(agent.status)),
            card("Controls", controlTable(agent.status.controls)),
          ]
        : card("Real use", noAgent()),
      card(
        ["Tasks", h("span.note", others)],
        allocations.length
          ? paged(allocations, 25, taskTable)
          : empty("No task runs here", "Tasks appear as Fairfill places them on this node."),
      ),
    ];
  },
};

function noAgent() {
  return empty(
    "No agent reports from this node",
    "Run ",
    h("code", "fairfill agent"),
    " on it to see online and offline use, watermarks and controls.",
  );
}

function realUse({ capacity, online, offline, lent, watermarks }) {
  const row = (resource) => {
    const [whole, marks] = [capacity[resource], watermarks[resource]];
    const lendable = amount(resource, lent[LENT[resource]]);
    const figures =
      resource in online
        ? `${amount(resource, online[resource])} online · ${amount(resource, offline[resource])} offline · ${lendable} lendable`
        : "The readings failed, so nothing is lent";
    const parts = [
      ["used", online[resource]],
      ["lent", offline[resource]],
    ];
    const lines = marks
      ? [
          ["ink", (whole * marks.low) / 100],
          ["bad", (whole * marks.high) / 100],
        ]
      : [];
    return h(
      "li.thick",
      h(".spread", h("strong", `${resourceName(resource)}, ${amount(resource, whole)}`), h("span", figures)),
      meter(whole, parts, lines),
      marks &&
        h("p.note", `Offline work is evicted over ${marks.high}%, and placed again under ${marks.low}%.`),
    );
  };
  const key = [
    { name: "Online", tone: "used" },
    { name: "Offline", tone: "lent" },
    { name: "Low watermark", tone: "ink", shape: "mark" },
    { name: "High watermark", tone: "bad", shape: "mark" },
  ];
  return [h("ul.rows", Object.keys(LENT).map(row)), legend(key)];
}

function controlTable(controls) {
  if (!controls.length)
    return empty(
      "No control is asked for",
      "Label the node ",
      h("code", "volcano.sh/oversubscription=true"),
      " to lend its idle capacity.",
    );
  const columns = [
    { name: "Control", cell: (control) => control.name },
    { name: "State", cell: ({ state }) => badge(state, CONTROL_TONES[state]) },
    {
      name: "Detail",
      kind: "prose",
      cell: ({ detail = "", fix }) => [sentence(detail), fix && h(".note", `Fix: ${fix}`)],
    },
  ];
  return table(columns, controls, (control) => control.name);
}

function taskTable(allocations) {
  const name = (task) => task.allocationTags?.["kubernetes.io/meta/podName"] ?? task.allocationKey;
  const columns = [
    {
      name: "Application",
      cell: (task) => h("a.clamp", { href: linkTo("apps", task.applicationId) }, task.applicationId),
    },
    {
      name: "Task",
      cell: (task) =>
        h(
          ".inline",
          h("span.clamp", name(task)),
          task.placeholder && badge("room held", "neutral"),
          task.preempted && badge("being preempted", "borrowed"),
        ),
    },
    { name: "Requested", cell: (task) => size(task.resource) },
    { name: "Since", kind: "figure", cell: (task) => when(task.allocationTime) },
  ];
  return table(columns, allocations, (task) => task.allocationKey);
}
