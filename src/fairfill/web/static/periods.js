// The periods that the usage page offers, in the browser's calendar.
import { date } from "./format.js";

const DAY_MS = 86_400_000;

export const PERIODS = [
  ["30d", "Last 30 days"],
  ["7d", "Last 7 days"],
  ["today", "Today"],
  ["this-month", "This month"],
  ["last-month", "Last month"],
  ["12m", "Last 12 months"],
  ["custom", "Choose dates"],
];

/** What to ask the API for. The last day chosen is included. */
export function windowOf({ period, from, to }) {
  if (from && to && from > to && to >= "1970") [from, to] = [to, from]; // As happens while one is edited.
  const today = new Date();
  const day = (days, months = 0, dayOfMonth = today.getDate()) =>
    new Date(today.getFullYear(), today.getMonth() + months, dayOfMonth + days);
  const typed = (text, days) => {
    const [, year, month, dayOfMonth] = /^(\d{4})-(\d\d)-(\d\d)$/.exec(text) ?? [];
    // While a year is being typed, the field reports the years 2, 20 and 202.
    return year >= 1970 ? new Date(year, month - 1, Number(dayOfMonth) + days) : null;
  };
  const until = (period === "custom" && typed(to, 1)) || (period === "last-month" ? day(0, 0, 1) : day(1));
  const starts = new Map([
    ["7d", day(-6)],
    ["today", day(0)],
    ["this-month", day(0, 0, 1)],
    ["last-month", day(0, -1, 1)],
    ["12m", day(0, -11, 1)],
    ["custom", typed(from, 0)],
  ]);
  const since = starts.get(period) ?? new Date(until.getFullYear(), until.getMonth(), until.getDate() - 30);
  const days = Math.round((until - since) / DAY_MS);
  const step =
    days <= 3 ? "hour" : days <= 92 ? "day" : days <= 300 ? "week" : days <= 3660 ? "month" : "year";
  return {
    since: dayText(since),
    until: dayText(until),
    step,
    timeZone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  };
}

/** When each step of a report starts, and its name. The report itself leaves out the empty ones. */
export function stepsOf({ start, end, step }) {
  const steps = [];
  const parts = { hour: "month day time", month: "year month", year: "year" }[step] ?? "month day";
  for (const at = new Date(start); at < new Date(end); advance(at, step))
    steps.push({ start: +at, name: date(at * 1e6, parts) });
  return steps;
}

function advance(at, step) {
  if (step === "hour") return at.setTime(+at + (60 - at.getMinutes()) * 60_000);
  if (step === "year") at.setFullYear(at.getFullYear() + 1, 0, 1);
  else if (step === "month") at.setMonth(at.getMonth() + 1, 1);
  else at.setDate(at.getDate() + (step === "week" ? 7 - ((at.getDay() + 6) % 7) : 1));
  return at.setHours(0, 0, 0, 0);
}

function dayText(day) {
  return [day.getFullYear(), day.getMonth() + 1, day.getDate()]
    .map((part) => `${part}`.padStart(2, "0"))
    .join("-");
}
