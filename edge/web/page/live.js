/** @import { App, CameraStatus, ScreenRenderer } from "./types.js" */
import { createCameraPreview } from "./camera-preview.js";
import { createElement, memoizeRender, setChildren } from "./dom.js";
import { createNoticeBox, listIdentificationNotices } from "./notices.js";
import { createPlacementBadge, createPlacementHints } from "./placement.js";
import { createTimeZoneNote } from "./time.js";
import { formatVisit } from "./visit-messages.js";

const MAX_WIDE_OVERVIEW_ROWS = 8; // with more cameras, the overview has two columns

/** @typedef {ReturnType<typeof formatVisit>} VisitText */

/** @type {ScreenRenderer} */
export const renderLiveScreen = (app, signal) => {
  const panels = app.cameras.map((_, cameraIndex) => createCameraPanel(app, cameraIndex, signal));
  // On a phone the panels are stacked, so an overview of every camera precedes them.
  const overview = createElement(
    `ul.card.overview.${panels.length > MAX_WIDE_OVERVIEW_ROWS ? "dense" : ""}`,
    { hidden: panels.length < 2 },
    panels.map((panel, cameraIndex) => createOverviewRow(app, cameraIndex, signal, panel)),
  );
  return createElement(
    `div.stack.${panels.length < 2 ? "narrow" : ""}`,
    overview,
    createNoticeBox(app, signal, listIdentificationNotices),
    createElement("div.columns", panels),
    createTimeZoneNote(app, signal),
  );
};

/**
 * Call `render` with the camera's last visit, now and whenever its text changes.
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 * @param {(visit: VisitText | null) => void} render
 */
function subscribeToLastVisit(app, cameraIndex, signal, render) {
  const renderIfChanged = memoizeRender(render);
  app.subscribeToStatus(signal, () => {
    const visit = app.cameras[cameraIndex].last_visit;
    renderIfChanged(visit && formatVisit(visit, app.today));
  });
}

/**
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 * @param {HTMLElement} panel
 */
function createOverviewRow(app, cameraIndex, signal, panel) {
  const visitLine = createElement("span.soft");
  subscribeToLastVisit(app, cameraIndex, signal, (visit) =>
    setChildren(visitLine, visit ? `${visit.time} · ${visit.label} · ${visit.name}` : "No recent visit"),
  );
  const button = createElement(
    "button",
    { type: "button", onclick: () => panel.scrollIntoView({ behavior: "smooth" }) },
    createElement("b", app.cameras[cameraIndex].name),
    createPlacementBadge(app, cameraIndex, signal),
    visitLine,
  );
  return createElement("li", button);
}

/**
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 */
function createCameraPanel(app, cameraIndex, signal) {
  const rateLabel = createElement("span.soft.rate");
  const lastVisitBox = createElement("div.last", { role: "status" });
  const preview = createCameraPreview(app, cameraIndex, signal);
  subscribeToLastVisit(app, cameraIndex, signal, (visit) => setChildren(lastVisitBox, createLastVisitNote(visit)));
  app.subscribeToStatus(signal, () => {
    const { up: isUp, fps } = app.cameras[cameraIndex];
    rateLabel.textContent = isUp && fps ? `${fps.toFixed(fps < 1 ? 1 : 0)} FPS` : "";
    preview.hidden = !isUp;
  });
  return createElement(
    "section.card.camera",
    createElement(
      "div.row.spread",
      createElement("div.row", createElement("h2", app.cameras[cameraIndex].name), rateLabel),
      createPlacementBadge(app, cameraIndex, signal),
    ),
    preview,
    createPlacementHints(app, cameraIndex, signal),
    lastVisitBox,
    createNoticeBox(app, signal, (status) => listDoorNotices(status.cameras[cameraIndex])),
  );
}

/**
 * @param {CameraStatus} camera
 * @returns {import("./notices.js").Notices}
 */
function listDoorNotices(camera) {
  return [
    camera.admits_nobody && ["warn", "This door's rules allow nobody in."],
    !camera.has_lock && ["", "No lock is connected here, so this device opens nothing by itself."],
  ];
}

/** @param {VisitText | null} visit */
function createLastVisitNote(visit) {
  if (!visit) {
    return createElement("div.note", createElement("strong", "No recent visit"), "The last person will show here.");
  }
  return createElement(
    `div.note.${visit.severity}`,
    createElement("strong", visit.name),
    `${visit.label} · ${visit.time}`,
    visit.explanation && createElement("p", visit.explanation),
  );
}
