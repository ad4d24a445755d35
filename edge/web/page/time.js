// Every date and time on the page is in the device's time zone, as its access rules are. The API sends local times
// in ISO 8601 with their offset, so the browser's clock and zone are never used.

/** @import { App } from "./types.js" */
import { createElement } from "./dom.js";

const DAY_MS = 86_400_000;

/**
 * Return a day such as "Thu, Jan 7", with the year if it is not that of `today`. Both are YYYY-MM-DD.
 * @param {string} day
 * @param {string} today
 */
export function formatDay(day, today) {
  const year = day.slice(0, 4) === today.slice(0, 4) ? undefined : "numeric";
  return new Date(day).toLocaleDateString([], {
    weekday: "short",
    day: "numeric",
    month: "short",
    year,
    timeZone: "UTC",
  });
}

/**
 * Return the time of day, preceded by the day unless it is `today`.
 * @param {string} localTime
 * @param {string} today
 */
export function formatDeviceTime(localTime, today) {
  const [day, timeOfDay] = [localTime.slice(0, 10), localTime.slice(11, 16)];
  return day === today ? timeOfDay : `${formatDay(day, today)}, ${timeOfDay}`;
}

/** @param {number} seconds */
export function formatAge(seconds) {
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return minutes ? `${minutes} min ago` : "just now";
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / (24 * 60))} days ago`;
}

/**
 * @param {string} day YYYY-MM-DD, as is the result.
 * @param {number} dayCount
 */
export function addDays(day, dayCount) {
  return new Date(Date.parse(day) + dayCount * DAY_MS).toISOString().slice(0, 10);
}

/**
 * Return a note that names the device's time zone and shows its clock, until `signal` aborts.
 * @param {App} app
 * @param {AbortSignal} signal
 */
export function createTimeZoneNote(app, signal) {
  const note = createElement("p.soft");
  app.subscribeToStatus(signal, () => {
    const { time = "", time_zone: zone } = app.status ?? {};
    const text = `Times are in this device's time zone, ${zone}. Its clock says ${formatDeviceTime(time, "")}.`;
    if (note.textContent !== text) note.textContent = text;
  });
  return note;
}
