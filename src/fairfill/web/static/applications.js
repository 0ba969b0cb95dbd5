import { request } from "./api.js";
import { menu, pageButton, textField } from "./controls.js";
import { h } from "./dom.js";
import { LENT, duration, hours, number, size, sum, when } from "./format.js";
import { badge, empty, heading, notice, table } from "./parts.js";
import { linkTo, linkWith } from "./route.js";

const PAGE_SIZE = 50;
const NEWEST_FIRST = "-submissionTime";
const FILTERS = ["search", "state", "user", "queue", "namespace"];
const STATES = [
  ["", "Any state"],
  ["New,Accepted,Resuming", "Waiting"],
  ["Running,Completing,Failing", "Running"],
  ["Completed", "Completed"],
  ["Failed", "Failed"],
  ["Rejected", "Rejected"],
];
const STATE_TONES = {
  Running: "info",
  Completing: "info",
  Completed: "good",
  Failing: "bad",
  Failed: "bad",
  Rejected: "bad",
};

export const applications = {
  isPersonal: true,

  async load({ query: { search, state, user, queue, namespace, sort = NEWEST_FIRST, page } }) {
    const asked = {
      search,
      applicationState: state,
      user,
      queue,
      namespace,
      sort,
      cursor: page,
      limit: PAGE_SIZE,
      brief: true,
    };
    const response = await request("apps", asked);
    const next = response.headers.get("Link")?.match(/\?([^>]*)>; rel="next"/)?.[1];
    return {
      apps: await response.json(),
      next: new URLSearchParams(next).get("cursor"),
      incomplete: response.headers.get("Fairfill-Incomplete"),
    };
  },

  heading: ({ query }) =>
    heading(
      "Applications",
      null,
      textField("search", "Search by name", "search"),
      menu("state", "State", STATES, query.state ?? ""),
      textField("user", "User"),
      textField("queue", "Queue"),
      textField("namespace", "Namespace"),
    ),

  view({ apps, next, incomplete }, { query }) {
    const sortable = (name, field, cell) => {
      const sort = query.sort ?? NEWEST_FIRST;
      const sorted = { [field]: "ascending", [`-${field}`]: "descending" }[sort];
      const header = h(
        "a",
        { href: linkWith({ sort: sorted === "descending" ? field : `-${field}` }) },
        name,
      );
      return { name, kind: "figure", sorted, header, cell };
    };
    const filter = (name, value) =>
      value ? h("a.plain.clamp", { href: linkWith({ [name]: value }), title: value }, value) : "–";
    const columns = [
      { name: "Application", cell: nameCell },
      { name: "State", cell: stateBadge },
      { name: "User", cell: (app) => filter("user", app.user) },
      { name: "Queue", cell: (app) => filter("queue", app.queueName) },
      {
        name: "Size",
        cell: (app) =>
          size(Object.keys(app.maxUsedResource).length ? app.maxUsedResource : app.pendingResource),
      },
      { name: "Core-hours", kind: "figure", cell: (app) => number(coreHours(app)) },
      sortable("Submitted", "submissionTime", (app) => when(app.submissionTime)),
      sortable("Waited", "waitTime", (app) => duration(app.waitTime)),
      sortable("Ran", "elapsedTime", (app) => (app.elapsedTime ? duration(app.elapsedTime) : "–")),
    ];
    const pager = h(
      "footer.pager",
      pageButton("First page", query.page ? "" : null),
      pageButton("Next", next),
    );
    return [
      incomplete && notice("warn", "Finished applications are missing", incomplete),
      h(
        "section.card",
        apps.length ? table(columns, apps, (app) => app.run) : nothingFound(query),
        (next || query.page) && pager,
      ),
    ];
  },
};

export function stateBadge({ applicationState }) {
  return badge(applicationState, STATE_TONES[applicationState] ?? "warn");
}

/** Resource-seconds of one part of a resource history, over all instance types. */
export function secondsOf(part, resource) {
  return sum(Object.values(part ?? {}).map((resources) => resources[resource]));
}

function coreHours({ resourceHistory }) {
  return hours(
    "vcore",
    sum(
      Object.values(resourceHistory).flatMap((part) => [
        secondsOf(part, "vcore"),
        secondsOf(part, LENT.vcore),
      ]),
    ),
  );
}

function nameCell({ applicationID, run, labels }) {
  const link = h(
    "a.clamp",
    { href: linkTo("apps", applicationID, { run }), title: applicationID },
    applicationID,
  );
  return h(".inline", link, labels?.name && h("span.note.clamp", labels.name));
}

function nothingFound(query) {
  if (query.page || FILTERS.some((name) => query[name])) {
    return empty(
      "No application matches",
      "Users and namespaces must match exactly, and a queue needs its full path. ",
      h("a", { href: linkTo("apps") }, "Clear the filters"),
      ".",
    );
  }
  return empty(
    "No applications yet",
    "Run ",
    h("code", "fairfill submit -- sleep 60"),
    ", or create a pod with ",
    h("code", "schedulerName: fairfill"),
    ".",
  );
}
