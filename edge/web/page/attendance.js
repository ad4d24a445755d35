/** @import { Notices } from "./notices.js" */
/** @import { App, ScreenRenderer } from "./types.js" */
import { fetchJson, pollUntilAborted, sendRequest } from "./api.js";
import {
  createButton,
  createCheckboxField,
  createElement,
  createErrorNote,
  createField,
  createHandler,
  getErrorMessage,
  setChildren,
} from "./dom.js";
import { createNotes, createNoticeBox, getNoSourceText, listRecordNotices } from "./notices.js";
import { addDays, createTimeZoneNote, formatDay, formatDeviceTime } from "./time.js";

/**
 * @typedef {object} AttendanceRow
 * @property {string} name
 * @property {string} day
 * @property {string} first_seen
 * @property {string} last_seen
 * @property {string} first_camera
 * @property {string} last_camera
 * @property {number} hours
 * @property {string[]} denied
 */

/** @typedef {{days: AttendanceRow[], from_logs: boolean, missing_logs: string[], first_day: string | null}} Report */

const CHECK_INTERVAL_MS = 500;
// Each report starts a process on the device, so a new event refreshes it only after the first interval.
const MIN_REFRESH_INTERVAL_MS = 5000;
const MAX_REFRESH_INTERVAL_MS = 60_000;
const REQUEST_TIMEOUT_MS = 120_000;
const MAX_ROW_COUNT = 2000;
const MIN_SHOWN_HOURS = 0.05; // a single passage says nothing of how long someone stayed
const SHIFT_GAP_HOURS = 8;
const DOWNLOAD_URL_LIFETIME_MS = 60_000;

/** @param {string} day */
const getMonday = (day) => addDays(day, -((new Date(day).getUTCDay() + 6) % 7));

/**
 * The first and last day of each period, from today's date.
 * @type {Record<string, (today: string) => string[]>}
 */
const PERIODS = {
  Today: (today) => [today, today],
  "This week": (today) => [getMonday(today), today],
  "Last week": (today) => [-7, -1].map((dayCount) => addDays(getMonday(today), dayCount)),
  "This month": (today) => [`${today.slice(0, 8)}01`, today],
};

/** @type {ScreenRenderer} */
export const renderAttendanceScreen = (app, signal) => {
  const reportBox = createElement("div.stack");
  const downloadErrorNote = createErrorNote();
  const filter = createFilter(app, signal, refreshIfStale);
  /** The latest request. Its `endTime` is infinite while it is in progress. */
  let request = { query: /** @type {string | null} */ (null), eventId: "", endTime: 0 };

  async function refreshIfStale() {
    const [query, eventId] = [filter.buildQuery(), app.status?.events.at(0)?.id ?? ""];
    const intervalMs = eventId === request.eventId ? MAX_REFRESH_INTERVAL_MS : MIN_REFRESH_INTERVAL_MS;
    if (query === request.query && Date.now() - request.endTime < intervalMs) return;
    if (query !== request.query) setChildren(reportBox, createElement("p.soft", "Loading…"));
    const ownRequest = { query, eventId, endTime: Number.POSITIVE_INFINITY };
    request = ownRequest;
    const content = await loadReport(app, query);
    ownRequest.endTime = Date.now();
    if (request === ownRequest) setChildren(reportBox, content);
  }

  const downloadCsv = createHandler(downloadErrorNote, async () => {
    const response = await sendRequest("GET", `api/attendance.csv?${filter.buildQuery()}`);
    const href = URL.createObjectURL(await response.blob());
    createElement("a", { href, download: "attendance.csv" }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_URL_LIFETIME_MS);
  });

  pollUntilAborted(signal, CHECK_INTERVAL_MS, refreshIfStale);
  // As a form, the screen keeps its dates through an outage.
  return createElement(
    "form.card.stack.narrow.attendance",
    { onsubmit: (event) => event.preventDefault() },
    createElement("div.row.spread", createElement("h1", "Attendance"), createButton("Download CSV", downloadCsv)),
    downloadErrorNote,
    filter.controls,
    createNoticeBox(app, signal, listRecordNotices),
    reportBox,
    createTimeZoneNote(app, signal),
  );
};

/**
 * Return the controls that select the days. A selected period follows the device's date past midnight.
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
function createFilter(app, signal, onChange) {
  /** @type {string | null} */
  let selectedPeriod = "Today";
  /** @param {string | null} period */
  const selectPeriod = (period) => {
    selectedPeriod = period;
    renderPeriod();
    onChange();
  };
  const dateInputs = ["since", "until"].map((name) =>
    createElement("input", { type: "date", name, max: "9999-12-31", onchange: () => selectPeriod(null) }),
  );
  const byShiftInput = createElement("input", { type: "checkbox", name: "by-shift", onchange: onChange });
  const periodButtons = Object.keys(PERIODS).map((period) => createButton(period, () => selectPeriod(period)));

  function renderPeriod() {
    for (const button of periodButtons) button.ariaPressed = String(button.textContent === selectedPeriod);
    for (const [index, day] of selectedPeriod ? PERIODS[selectedPeriod](app.today).entries() : []) {
      // A date that is being typed has an empty value, so `defaultValue` holds the one that was last assigned.
      const input = dateInputs[index];
      if (input.defaultValue !== day || input !== document.activeElement) input.defaultValue = input.value = day;
    }
  }

  app.subscribeToStatus(signal, renderPeriod);
  return {
    controls: [
      createElement("div.segments", { role: "group", ariaLabel: "Period" }, periodButtons),
      createElement("div.fields", createField("From", dateInputs[0]), createField("To", dateInputs[1])),
      createCheckboxField(byShiftInput, "By shift, for work past midnight"),
    ],
    buildQuery() {
      const query = new URLSearchParams(
        dateInputs.filter(({ value }) => value).map(({ name, value }) => [name, value]),
      );
      if (byShiftInput.checked) query.set("shift_gap", String(SHIFT_GAP_HOURS));
      return String(query);
    },
  };
}

/**
 * Return the elements of the report for `query`, or a note that says why there is none.
 * @param {App} app
 * @param {string} query
 */
async function loadReport(app, query) {
  const { since, until } = Object.fromEntries(new URLSearchParams(query));
  if (since > until) return createNotes([["bad", "“From” is after “To”. Swap the two dates."]]);
  const requestTime = formatDeviceTime(app.status?.time ?? "", app.today);
  /** @type {Report} */
  let report;
  try {
    report = await fetchJson(`api/attendance?${query}`, { timeoutMs: REQUEST_TIMEOUT_MS });
  } catch (error) {
    return createNotes([["bad", `Attendance could not be loaded. ${getErrorMessage(error)}`]]);
  }
  const rows = report.days.toSorted((a, b) => b.day.localeCompare(a.day)).slice(0, MAX_ROW_COUNT);
  const emptyText = report.missing_logs.length
    ? ""
    : `No attendance is recorded for these days. ${getNoSourceText(app)}`;
  return [
    createElement("div.stack.notices", createNotes(listReportNotices(app, report, since))),
    rows.length ? createTable(rows, app.today) : emptyText && createElement("p", emptyText),
    createElement(
      "p.soft",
      rows.some((row) => row.denied.length) && "* Not allowed in at least once; the CSV says why. ",
      `As of ${requestTime}.`,
    ),
  ];
}

/**
 * @param {App} app
 * @param {Report} report
 * @param {string | undefined} since
 * @returns {Notices}
 */
function listReportNotices(
  app,
  { days, from_logs: isPersistent, missing_logs: missingLogs, first_day: firstDay },
  since,
) {
  return [
    missingLogs.length > 0 && [
      "bad",
      `These logs do not exist, so their visits are missing: ${missingLogs.join(", ")}`,
    ],
    !isPersistent && ["", "This device saves no visits, so attendance goes back only to its last start."],
    firstDay && firstDay > (since ?? "") && ["", `The records here begin on ${formatDay(firstDay, app.today)}.`],
    days.length > MAX_ROW_COUNT && ["", `The latest ${MAX_ROW_COUNT} rows are shown; the CSV has all.`],
  ];
}

/**
 * @param {AttendanceRow[]} rows
 * @param {string} today
 */
function createTable(rows, today) {
  const bodies = [...new Set(rows.map((row) => row.day))].map((day) => {
    const titles = [formatDay(day, today), "First", "Last", "Hours"];
    return createElement(
      "tbody",
      createElement("tr", ...titles.map((title) => createElement("th", { scope: "col" }, title))),
      rows.filter((row) => row.day === day).map(createRow),
    );
  });
  return createElement("table", bodies);
}

/** @param {AttendanceRow} row */
function createRow(row) {
  const cameras = [...new Set([row.first_camera, row.last_camera])].join(" → ");
  const endsLater = row.last_seen.slice(0, 10) !== row.day;
  return createElement(
    "tr",
    createElement("td", row.name, row.denied.length > 0 && " *", createElement("p.soft", cameras)),
    createElement("td", row.first_seen.slice(11, 16)),
    createElement("td", row.last_seen.slice(11, 16), endsLater && createElement("p.soft", row.last_seen.slice(5, 10))),
    createElement("td", row.hours < MIN_SHOWN_HOURS ? "–" : row.hours.toFixed(1)),
  );
}
