import { download, get } from "./api.js";
import { barChart, seriesTone } from "./charts.js";
import { chosenFrom, menu, paged, tabs, textField } from "./controls.js";
import { h } from "./dom.js";
import {
  LENT,
  count,
  duration,
  hours,
  hoursName,
  money,
  number,
  percent,
  resourceName,
  resourcesIn,
  sentence,
  share,
  sum,
} from "./format.js";
import { card, empty, heading, meter, notice, stat, table } from "./parts.js";
import { PERIODS, stepsOf, windowOf } from "./periods.js";
import { linkTo } from "./route.js";

const GROUPINGS = ["queue", "user", "namespace", "label"];
const LABEL = "label:";
const USUAL_LABEL = "team";
const KINDS = ["requested", "borrowed", "preempted", "held"];
const SERIES_SHOWN = 8;
const MOST_GROUPS_CHARTED = 100; // With more, the bar for the others would flatten the rest.

const isLabel = (by) => by.startsWith(LABEL);
const nameOf = (by) => (isLabel(by) ? by.slice(LABEL.length) : by);
const grouping = (query) => (isLabel(query.by ?? "") ? "label" : chosenFrom("by", GROUPINGS));
const labelIn = ({ by, label }) => label || (isLabel(by) && nameOf(by)) || USUAL_LABEL;
const question = (query) => ({
  by: grouping(query) === "label" ? LABEL + labelIn(query) : grouping(query),
  ...windowOf(query),
});
// Borrowed capacity that was then evicted, or only held, keeps its own name in the report.
const seconds = (use, kind, resource) =>
  Number(use[kind]?.[resource] ?? 0) + Number(use[kind]?.[LENT[resource]] ?? 0);
const heldHours = (resource) => (use) =>
  hours(resource, sum(KINDS.map((kind) => seconds(use, kind, resource))));

export const usage = {
  isPersonal: true,
  refreshMs: 15_000,

  // Totals come much sooner than a row for every group on every day, so they are shown first.
  async load({ query }, showEarly) {
    const asked = question(query);
    const report = await get("usage", { ...asked, step: null });
    const { groups } = ranked(report);
    if (!groups.length) return { report };
    const isCrowded = groups.length > MOST_GROUPS_CHARTED;
    const largest = groups.slice(0, SERIES_SHOWN).map(({ name }) => name);
    const coming = get("usage", { ...asked, [asked.by]: isCrowded && !isLabel(asked.by) ? largest : null });
    showEarly({ report }); // After asking, so that the server adds up while the browser draws.
    const stepped = await coming;
    const isCharted = ({ subtotal, key }) => !subtotal && (!isCrowded || largest.includes(key[asked.by]));
    return { report, isCrowded, stepped: { ...stepped, rows: stepped.rows.filter(isCharted) } };
  },

  heading({ query }) {
    const period = chosenFrom(
      "period",
      PERIODS.map(([value]) => value),
    );
    const asked = question(query);
    const fileName = `usage-by-${nameOf(asked.by)}-${asked.since}.csv`;
    const onclick = () =>
      download("usage", { ...asked, format: "csv" }, fileName).catch((error) => alert(error.message));
    return heading(
      "Usage",
      `Days begin at midnight in ${asked.timeZone}.`,
      tabs(
        "by",
        "Group by",
        GROUPINGS.map((by) => [by, `By ${by}`]),
        grouping(query),
      ),
      isLabel(asked.by) && textField("label", `Label: ${nameOf(asked.by)}`),
      menu("period", "Period", PERIODS, period, { from: "", to: "" }),
      period === "custom" && [textField("from", "From", "date"), textField("to", "To", "date")],
      h("button", { onclick }, "Download CSV"),
    );
  },

  view({ report, stepped, isCrowded }) {
    const [by] = report.by;
    const { measures, chosen, measure, groups } = ranked(report);
    const advice = "Choose another period, or submit work: usage counts from the moment that a task starts.";
    if (!groups.length) return h("section.card", empty("Nothing ran in this period", advice));
    const options = [...measures].map(([value, { name }]) => [value, name]);
    const whole = measure.of(report.total);
    const charted = share(sum(groups.slice(0, SERIES_SHOWN).map(({ total }) => total)), whole);
    const note =
      isCrowded && `The largest ${SERIES_SHOWN} of ${number(groups.length)}, with ${percent(charted)} of it`;
    return [
      (report.notes ?? []).map((text) => notice("warn", text)),
      h(".stats", totals(report.total, measures)),
      card(
        [`${measure.name} by ${nameOf(by)}`, h("span.note", note), tabs("measure", "Measure", options, chosen)],
        h(".tall", stepped ? stackedChart(stepped, groups, measure) : h("p.loading", "Adding up…")),
      ),
      h(
        "section.card",
        paged(groups, 25, (page) => groupTable(page, groups, by, measures, whole)),
      ),
    ];
  },
};

/** The report's groups, largest first by the measure that the URL chooses. */
function ranked(report) {
  const measures = measuresOf(report);
  const chosen = chosenFrom("measure", [...measures.keys()]);
  const measure = measures.get(chosen);
  const groups = report.rows
    .filter((row) => !row.subtotal)
    .map((row) => ({ name: row.key[report.by[0]], row, total: measure.of(row) }))
    .sort((a, b) => b.total - a.total);
  return { measures, chosen, measure, groups };
}

function measuresOf({ total, currency }) {
  const own = (name) => Object.keys(LENT).find((resource) => LENT[resource] === name) ?? name;
  const resources = [...new Set(resourcesIn(...KINDS.map((kind) => total[kind])).map(own))];
  const measure = (resource) => ({
    name: resourceName(resource),
    unit: hoursName(resource),
    of: heldHours(resource),
    format: number,
  });
  const cost = { name: "Cost", unit: currency ?? "", of: (use) => Number(use.cost ?? 0), format: money };
  return new Map([
    ...(resources.length ? resources : ["vcore"]).map((resource) => [resource, measure(resource)]),
    ...("cost" in total ? [["cost", cost]] : []),
  ]);
}

function totals(total, measures) {
  const preempted = share(hours("vcore", seconds(total, "preempted", "vcore")), heldHours("vcore")(total));
  const waited = total.applications && `Mean wait ${duration(share(total.totalWait, total.applications))}`;
  return [
    [...measures.values()].map(({ name, unit, of, format }) => stat(name, format(of(total)), unit)),
    stat("Applications started", number(total.applications), waited || null),
    stat("Lost to eviction", percent(preempted), "of the core-hours"),
  ];
}

function stackedChart(report, groups, measure) {
  const steps = stepsOf(report);
  const places = new Map(
    [...new Set(report.rows.map((row) => row.start))].map((start) => [
      start,
      steps.findLastIndex((step) => step.start <= Date.parse(start)),
    ]),
  );
  const valuesOf = (rows) => {
    const values = steps.map(() => 0);
    for (const row of rows) values[places.get(row.start)] += measure.of(row);
    return values;
  };
  const rowsOf = Map.groupBy(report.rows, (row) => row.key[report.by[0]]);
  const series = groups.slice(0, SERIES_SHOWN).map(({ name }, index) => {
    const values = valuesOf(rowsOf.get(name) ?? []);
    rowsOf.delete(name);
    return { name: name || "none", tone: seriesTone(index), values };
  });
  const others = valuesOf([...rowsOf.values()].flat());
  if (rowsOf.size) series.push({ name: count(rowsOf.size, "other"), tone: "neutral", values: others });
  const names = steps.map(({ name }) => name);
  return barChart({
    label: `${measure.name} for each ${report.step}`,
    names,
    series,
    unit: { size: 1, name: measure.unit },
  });
}

function groupTable(page, groups, by, measures, whole) {
  const tone = (group) =>
    groups.indexOf(group) < SERIES_SHOWN ? seriesTone(groups.indexOf(group)) : "neutral";
  const cpu = (group, kind) => seconds(group.row, kind, "vcore");
  const started = (group) => group.row.applications;
  const name = (group) =>
    group.name && !isLabel(by)
      ? h("a.clamp", { href: linkTo("apps", "", { [by]: group.name }) }, group.name)
      : h("span.clamp", group.name || "none");
  const columns = [
    {
      name: sentence(nameOf(by)),
      cell: (group) => h(".inline", h("i.swatch", { class: tone(group) }), name(group)),
    },
    {
      name: "Share",
      kind: "gauge",
      cell: (group) =>
        h(".portion", meter(whole, [[tone(group), group.total]]), percent(share(group.total, whole))),
    },
    ...[...measures.values()].map(({ name, unit, of, format }) => ({
      name: name === "Cost" ? `Cost ${unit}` : sentence(unit),
      kind: "figure",
      cell: (group) => format(of(group.row)),
    })),
    {
      name: "Lent core-hours",
      kind: "figure",
      cell: (group) => (cpu(group, "borrowed") ? number(hours("vcore", cpu(group, "borrowed"))) : "–"),
    },
    {
      name: "CPU really used",
      kind: "figure",
      cell: (group) =>
        cpu(group, "covered") ? percent(share(cpu(group, "measured"), cpu(group, "covered"))) : "–",
    },
    { name: "Applications", kind: "figure", cell: (group) => number(started(group)) },
    {
      name: "Mean wait",
      kind: "figure",
      cell: (group) => (started(group) ? duration((group.row.totalWait ?? 0) / started(group)) : "–"),
    },
  ];
  return table(columns, page, (group) => group.name);
}
