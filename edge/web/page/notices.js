// Notices of what keeps the device from working, and of why visits may be missing from a list.

/** @import { Severity } from "./messages.js" */
/** @import { App, Status } from "./types.js" */
import { createElement, memoizeRender, setChildren } from "./dom.js";

/** @typedef {[severity: Severity, text: string]} Notice */
/** @typedef {(Notice | false | null | undefined | "")[]} Notices Falsy items are omitted. */

const MAX_LISTED_NAMES = 5;

/**
 * Return the faults that every screen shows.
 * @param {Status} status
 * @param {boolean} showsFleetError Whether the screen itself shows it.
 * @returns {Notices}
 */
export function listDeviceNotices(status, showsFleetError) {
  const fleetText =
    status.fleet === "door" ? "This door's list of people may be out of date" : "The doors may not get changes";
  return [
    status.event_store === "failing" && [
      "bad",
      "Visits are not being saved: this device's disk may be full or damaged. People are still recognized.",
    ],
    status.hardware_error && ["bad", `A lock or card reader is not working (${status.hardware_error}).`],
    status.fleet_error && !showsFleetError && ["bad", `${fleetText} (${status.fleet_error}).`],
  ];
}

/**
 * @param {Status} status
 * @returns {Notices}
 */
export function listIdentificationNotices(status) {
  const text = "Nobody can be recognized: nobody is enrolled with a usable view, or the list of people cannot be read.";
  return [!status.can_identify && ["warn", text]];
}

/**
 * Return the known causes for which visits may be missing.
 * @param {Status} status
 * @returns {Notices}
 */
export function listRecordNotices(status) {
  const downNames = status.cameras.filter((camera) => !camera.up).map((camera) => camera.name);
  const doorNames = status.incomplete_doors;
  return [
    ...listIdentificationNotices(status),
    downNames.length > 0 && ["warn", `No picture from ${formatNames(downNames)}, so visits there are not seen.`],
    doorNames.length > 0 && ["warn", `Visits at ${formatNames(doorNames)} may be missing: not all have arrived here.`],
  ];
}

/**
 * Return why a list is empty on a computer to which no visit can come.
 * @param {App} app
 */
export function getNoSourceText({ cameras, status }) {
  return cameras.length || status?.fleet === "leader"
    ? ""
    : "This computer has no camera, and no door sends its visits here.";
}

/** @param {string[]} names */
function formatNames(names) {
  const otherCount = names.length - MAX_LISTED_NAMES;
  return new Intl.ListFormat("en").format(
    otherCount > 1 ? [...names.slice(0, MAX_LISTED_NAMES), `${otherCount} others`] : names,
  );
}

/** @param {Notices} notices */
export function createNotes(notices) {
  return notices.map((notice) => notice && createElement(`p.note.${notice[0]}`, { role: "status" }, notice[1]));
}

/**
 * Return an element that shows the result of `listNotices` for the latest status, until `signal` aborts.
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {(status: Status) => Notices} listNotices
 */
export function createNoticeBox(app, signal, listNotices) {
  const box = createElement("div.stack.notices");
  const render = memoizeRender((/** @type {Notices} */ notices) => setChildren(box, createNotes(notices)));
  app.subscribeToStatus(signal, () => render(app.status ? listNotices(app.status) : []));
  return box;
}
