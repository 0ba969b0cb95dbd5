// The frame around the pages: routing, live updates, signing in and what to say when a call fails.
import { get, token } from "./api.js";
import { application } from "./application.js";
import { applications } from "./applications.js";
import { h, render } from "./dom.js";
import { hideTooltip } from "./explore.js";
import { date, nowNs } from "./format.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { empty, notice } from "./parts.js";
import { queues } from "./queues.js";
import { currentRoute, linkTo } from "./route.js";
import { usage } from "./usage.js";

const SECTIONS = new Map([
  ["", { title: "Overview", list: overview }],
  ["queues", { title: "Queues", list: queues }],
  ["apps", { title: "Applications", list: applications, detail: application }],
  ["nodes", { title: "Nodes", list: nodes, detail: node }],
  ["usage", { title: "Usage", list: usage }],
]);
const THEMES = ["auto", "light", "dark"];
const REFRESH_MS = 2000;
// A screen that is left on should keep the scheduler busy for no more than this part of the time.
const LOAD_SHARE = 0.1;
const ADVICE = {
  0: "Check that fairfill serve is running. This page keeps trying.",
  400: "Change the filters above, or go back.",
  403: "Sign in with a token that may see this.",
  404: "Check the name, or find it in the list.",
};

const state = {
  // The address changes a moment before we are told, so pages go by the route that `navigate` last saw.
  route: currentRoute(),
  place: null,
  data: null,
  error: null,
  loadedAt: 0,
  identity: null,
  turn: 0,
  timer: 0,
};

function pageFor({ section, name }) {
  return SECTIONS.get(section)?.[name ? "detail" : "list"];
}

async function refresh() {
  const [route, turn, began] = [state.route, ++state.turn, performance.now()];
  const page = pageFor(route);
  clearTimeout(state.timer);
  const showEarly = (data) => {
    if (turn !== state.turn || state.data) return;
    Object.assign(state, { data, error: null, loadedAt: nowNs() });
    draw();
  };
  let outcome;
  try {
    const [identity, data] = await Promise.all([
      state.identity ?? get("whoami"),
      page?.load(route, showEarly),
    ]);
    outcome = { identity, data, error: null, loadedAt: nowNs(), loadedFor: location.hash };
  } catch (error) {
    // What is shown stays through an outage, but never under an address that it does not belong to.
    const isOutage = !(error.status >= 400 && error.status < 500) && state.loadedFor === location.hash;
    outcome = { error, ...(!isOutage && { data: null }), ...(error.status === 401 && { identity: null }) };
  }
  if (turn !== state.turn) return;
  Object.assign(state, outcome);
  const pause = Math.max(
    page?.refreshMs ?? REFRESH_MS,
    state.error ? 0 : (performance.now() - began) / LOAD_SHARE,
  );
  if (state.error?.status !== 401)
    state.timer = setTimeout(() => document.hidden || refresh(), Math.min(pause, 20_000));
  draw();
}

function navigate() {
  state.route = currentRoute();
  const { section, name } = state.route;
  if (state.place !== `${section}/${name}`) {
    if (state.place !== null) document.querySelector("main").focus({ preventScroll: true });
    Object.assign(state, { place: `${section}/${name}`, data: null, error: null });
    document.title = `${name || (SECTIONS.get(section)?.title ?? "Not found")} · Fairfill`;
    hideTooltip();
    scrollTo(0, 0);
  }
  draw();
  refresh();
}

function draw() {
  const { route } = state;
  const theme = localStorage.getItem("fairfill-theme") ?? "auto";
  document.documentElement.dataset.theme = theme;
  const link = ([section, { title }]) =>
    h("a", { href: linkTo(section), "aria-current": section === route.section && "page" }, title);
  const nextTheme = () => {
    localStorage.setItem("fairfill-theme", THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length]);
    draw();
  };
  render(
    document.getElementById("app"),
    h(
      "header.top",
      h("a.brand", { href: linkTo("") }, h("img", { src: "assets/icon.svg", alt: "" }), "Fairfill"),
      h("nav", { "aria-label": "Pages" }, [...SECTIONS].map(link)),
      h(
        ".session",
        liveness(),
        h("button.quiet", { onclick: nextTheme }, `Theme: ${theme}`),
        token.get() &&
          state.identity &&
          h("button.quiet", { onclick: () => useToken(null) }, `Sign out ${state.identity.user}`),
      ),
    ),
    h(
      "main",
      { tabindex: -1, "aria-busy": `${!state.data && !state.error}` },
      h(".page", { key: state.place }, content(route)),
    ),
  );
}

function liveness() {
  if (state.error) return state.data && h("span.live.bad", "Out of date");
  return state.data && h("span.live.good", `Live · ${date(state.loadedAt, "time second")}`);
}

function content(route) {
  const { data, error, identity } = state;
  const page = pageFor(route);
  if (error?.status === 401) return signIn(error);
  if (!page) return empty("There is no such page", h("a", { href: linkTo("") }, "Go to the overview"), ".");
  const advice =
    error && ` ${ADVICE[error.status] ?? "This page keeps trying; the scheduler's log may say more."}`;
  const problem =
    error &&
    notice(
      "bad",
      data ? `Showing the state at ${date(state.loadedAt, "time second")}` : "Cannot show this page",
      error.message.replace(/\.?$/, "."),
      advice,
    );
  return [
    page.heading?.(route, data),
    problem,
    data &&
      identity?.seesAll === false &&
      page.isPersonal &&
      notice("info", "Only your own work is shown", "An operator's token shows everyone's."),
    data ? page.view(data, route) : !error && h("p.loading", "Loading…"),
  ];
}

function signIn(error) {
  // The browser would send the token before the server could refuse it.
  if (!isSecureContext)
    return notice(
      "bad",
      "You cannot sign in over plain HTTP",
      "Start the server with --tls-cert and use https://, or open this page through a tunnel to localhost.",
    );
  const onsubmit = (event) => {
    event.preventDefault();
    useToken(event.target.elements.token.value.trim().replace(/^Bearer\s+/i, ""));
  };
  const field = {
    type: "password",
    name: "token",
    required: true,
    autofocus: true,
    autocomplete: "off",
    pattern: "\\s*[ -~]+\\s*",
  };
  return h(
    "form.card.sign-in",
    { onsubmit },
    h("h1", "Sign in"),
    token.get() && notice("bad", "That token was refused", error.message),
    h("label", "Token", h("input", field)),
    h("button.primary", "Sign in"),
    h(
      "p.note",
      "On the scheduler's machine, run ",
      h("code", "fairfill token"),
      ". On Kubernetes, use a token for the cluster, such as one from ",
      h("code", "kubectl create token"),
      ". It is kept until you close this tab.",
    ),
  );
}

function useToken(value) {
  if (value) token.set(value);
  else token.forget();
  Object.assign(state, { identity: null, data: null });
  refresh();
}

addEventListener("hashchange", navigate);
addEventListener("resize", draw);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, select")) return;
  event.preventDefault();
  search.focus();
});
navigate();
