/** @import { Notices } from "./notices.js" */
/** @import { App, ScreenRenderer, Status, Visit } from "./types.js" */
import { createApiImage, fetchJson, pollUntilAborted } from "./api.js";
import { createElement, createErrorNote, getErrorMessage, memoizeRender, setChildren } from "./dom.js";
import { createNoticeBox, getNoSourceText, listRecordNotices } from "./notices.js";
import { createTimeZoneNote } from "./time.js";
import { formatVisit } from "./visit-messages.js";

const POLL_INTERVAL_MS = 1500;
const REQUEST_TIMEOUT_MS = 20_000;

/** @type {ScreenRenderer} */
export const renderVisitsScreen = (app, signal) => {
  const list = createElement("ul.list.visits");
  const emptyNote = createElement("p.soft", "Loading…");
  const errorNote = createErrorNote();
  /**
   * The rows by their visit's JSON. An unchanged row is reused, so that its crop is not requested again.
   * @type {Map<string, HTMLElement>}
   */
  let rows = new Map();
  const renderVisits = memoizeRender((/** @type {{visits: Visit[], today: string}} */ { visits, today }) => {
    const previousRows = rows;
    rows = new Map();
    for (const visit of visits) {
      const key = JSON.stringify([visit, today]);
      rows.set(key, previousRows.get(key) ?? createVisitRow(app, visit));
    }
    setChildren(list, ...rows.values());
  });

  async function refreshVisits() {
    /** @type {Visit[]} */
    const visits = await fetchJson("visits.json", { timeoutMs: REQUEST_TIMEOUT_MS });
    renderVisits({ visits, today: app.today });
    errorNote.textContent = "";
    emptyNote.textContent = visits.length ? "" : `No visits are recorded here. ${getNoSourceText(app)}`;
  }

  pollUntilAborted(signal, POLL_INTERVAL_MS, refreshVisits, (error) => {
    renderVisits({ visits: [], today: app.today });
    errorNote.textContent = `The visits could not be loaded. ${getErrorMessage(error)}`;
    emptyNote.textContent = "";
  });
  return createElement(
    "section.card.stack.narrow",
    createElement("div", createElement("h1", "Recent visits"), createTimeZoneNote(app, signal)),
    createNoticeBox(app, signal, listVisitNotices),
    errorNote,
    emptyNote,
    list,
  );
};

/**
 * @param {Status} status
 * @returns {Notices}
 */
function listVisitNotices(status) {
  return [
    ...listRecordNotices(status),
    status.event_store === "off" && ["", "This device saves no visits, so the list goes back only to its last start."],
    status.right !== "manage" && ["", "You can only view. People, attendance and setup need the admin token."],
  ];
}

/**
 * @param {App} app
 * @param {Visit} visit
 */
function createVisitRow(app, visit) {
  const { name, label, severity, time, explanation } = formatVisit(visit, app.today);
  return createElement(
    "li.item",
    app.canManage && visit.has_crop && createApiImage(`visits/${visit.id}/crop`, "The ear that was seen"),
    createElement(
      "div",
      createElement("div.heading", createElement("strong", name), createElement(`span.pill.${severity}`, label)),
      createElement("p.soft", `${time} · ${visit.camera}`),
      explanation && createElement("p", explanation),
    ),
  );
}
