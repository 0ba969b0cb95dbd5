// All that a page shows is decided by the URL: `#/nodes/name?filter=value`.

export function currentRoute() {
  const [path, query] = location.hash.replace(/^#\/?/, "").split(/\?(.*)/);
  const [section, name] = path.split("/");
  const decoded = new URLSearchParams(`name=${(name ?? "").replaceAll("+", "%2B")}`).get("name");
  return { section, name: decoded, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** A list repeats its name. */
export function withQuery(path, query = {}) {
  const given = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value !== "" && value !== undefined && value !== null);
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

export function linkTo(section, name, query) {
  return withQuery(`#/${section}${name ? `/${encodeURIComponent(name)}` : ""}`, query);
}

/** This page with some of its state changed. Any change but paging goes back to the first page. */
export function linkWith(changes) {
  const { section, name, query } = currentRoute();
  return linkTo(section, name, { ...query, page: "", ...changes });
}
