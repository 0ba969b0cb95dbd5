// Calls to the REST API. Paths are relative, so the pages also work behind a proxy that adds a prefix.
import { withQuery } from "./route.js";

export const PARTITION = "partition/default";
const PATIENCE_MS = 30_000;

// Kept for this tab only, and never in a cookie, so that no other site can make the browser send it.
export const token = {
  get: () => sessionStorage.getItem("fairfill-token"),
  set: (value) => sessionStorage.setItem("fairfill-token", value),
  forget: () => sessionStorage.removeItem("fairfill-token"),
};

export class ApiError extends Error {
  /** The status is 0 when nothing answered. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, query) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const response = await fetch(withQuery(`ws/v1/${path}`, query), { headers, signal }).catch(() => {
    throw new ApiError(0, "The scheduler did not answer.");
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(
    response.status,
    body.message ?? `The scheduler answered with status ${response.status}.`,
  );
}

export async function get(path, query) {
  return (await request(path, query)).json();
}

/** A plain link could not carry the token. */
export async function download(path, query, fileName) {
  const href = URL.createObjectURL(await (await request(path, query)).blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), PATIENCE_MS);
}
