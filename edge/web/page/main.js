/** @import { AccessInfo, App, ScreenRenderer, Status } from "./types.js" */
import { fetchJson, HttpError, pollUntilAborted, session } from "./api.js";
import { renderAttendanceScreen } from "./attendance.js";
import { createElement, getElement, getErrorMessage, requestConfirmation, setChildren } from "./dom.js";
import { renderDoorsScreen } from "./doors.js";
import { renderEnrollmentScreen } from "./enrollment.js";
import { renderLiveScreen } from "./live.js";
import { createNoticeBox, listDeviceNotices } from "./notices.js";
import { renderPeopleScreen } from "./people.js";
import { renderSetupScreen } from "./setup.js";
import { renderSignInScreen } from "./sign-in.js";
import { renderVisitsScreen } from "./visits.js";

const STATUS_INTERVAL_MS = 500;
const STATUS_TIMEOUT_MS = 4000;
const AUTHENTICATION_ERROR_STATUSES = [401, 403, 429];

/** @type {{route: string, title: string, render: ScreenRenderer, isAvailable: () => boolean}[]} */
const SCREENS = [
  { route: "live", title: "Live", render: renderLiveScreen, isAvailable: () => app.cameras.length > 0 },
  { route: "people", title: "People", render: renderPeopleScreen, isAvailable: () => app.canManage },
  {
    route: "enrol",
    title: "Enrol",
    render: renderEnrollmentScreen,
    isAvailable: () => app.canManage && !app.isFollower,
  },
  { route: "visits", title: "Visits", render: renderVisitsScreen, isAvailable: () => app.status !== null },
  { route: "attendance", title: "Attendance", render: renderAttendanceScreen, isAvailable: () => app.canManage },
  {
    route: "setup",
    title: "Setup",
    render: renderSetupScreen,
    isAvailable: () => app.canManage && app.cameras.length > 0,
  },
  {
    route: "doors",
    title: "Doors",
    render: renderDoorsScreen,
    isAvailable: () => app.canManage && app.status?.fleet === "leader",
  },
];

const main = getElement("main");
const navigationBar = getElement("nav");
const accountLink = getElement("#account");
const offlineNote = getElement("#offline");
const statusEvents = new EventTarget();
/** @type {Set<() => string | null | false>} */
const leaveGuards = new Set();
let screenController = new AbortController();
/**
 * The service run for which the current screen was rendered, and its role, token and cameras.
 * @type {{run?: string, context?: string}}
 */
let rendered = {};

/** @type {App} */
const app = {
  status: null,
  get cameras() {
    return app.status?.cameras ?? [];
  },
  get today() {
    return app.status?.time.slice(0, 10) ?? "";
  },
  get canManage() {
    return app.status?.right === "manage";
  },
  get isFollower() {
    return app.status?.fleet === "door";
  },
  subscribeToStatus(signal, listener) {
    listener();
    statusEvents.addEventListener("status", listener, { signal });
  },
  guardUnsavedChanges(signal, getWarning) {
    if (signal.aborted) return;
    leaveGuards.add(getWarning);
    signal.addEventListener("abort", () => leaveGuards.delete(getWarning));
  },
  refreshStatus,
  renderScreen,
};

/** Return the warning of the first guard that has unsaved changes. */
function getUnsavedWarning() {
  return [...leaveGuards].map((getWarning) => getWarning()).find(Boolean);
}

/** Resolve to whether the current screen may be replaced. */
async function confirmLeaving() {
  const warning = getUnsavedWarning();
  return !warning || requestConfirmation("Leave without saving?", "Leave", createElement("p", warning));
}

/**
 * Return the status, or null if the session may not view it.
 * @returns {Promise<Status | null>}
 */
async function fetchStatus() {
  const options = { timeoutMs: STATUS_TIMEOUT_MS };
  try {
    if (!session.token) {
      /** @type {AccessInfo} */
      const access = await fetchJson("page/access/here", options);
      if (!access.is_open) return null;
    }
    return await fetchJson("status.json", options);
  } catch (error) {
    if (error instanceof HttpError && AUTHENTICATION_ERROR_STATUSES.includes(error.status)) return null;
    throw error;
  }
}

async function refreshStatus() {
  const { token } = session;
  const status = await fetchStatus();
  if (token !== session.token) return; // the response is for a previous session
  if (!status) session.token = null;
  app.status = status;
  offlineNote.hidden = true;
  main.hidden = false;
  // After a restart of the service or a change of role, no state of the previous screen may remain, but for
  // unsaved input that still applies.
  const context = JSON.stringify([status?.right, session.token, app.cameras.map(({ name }) => name)]);
  const isStale = context !== rendered.context || (status?.run !== rendered.run && !getUnsavedWarning());
  rendered = { run: status?.run, context };
  if (isStale)
    renderScreen(); // not awaited: a slow screen must not stop the status from updating
  else if (status) statusEvents.dispatchEvent(new Event("status"));
}

/** Hide the screen. A form keeps its input through an outage; a screen that shows device state is discarded. */
function showOfflineNote() {
  offlineNote.hidden = false;
  main.hidden = true;
  if (!getUnsavedWarning() && !main.querySelector("form, .guide")) {
    screenController.abort();
    setChildren(main);
    rendered = {};
  }
}

/** Render the screen that the URL's fragment names, or else the first available one, or else the sign-in form. */
async function renderScreen() {
  screenController.abort();
  screenController = new AbortController();
  const { signal } = screenController;
  const [route, argument] = location.hash.slice(1).split("?")[0].split("/");
  const availableScreens = SCREENS.filter((screen) => screen.isAvailable());
  const activeScreen =
    route === "sign-in"
      ? undefined
      : (availableScreens.find((screen) => screen.route === route) ?? availableScreens.at(0));
  const links = availableScreens.map((screen) =>
    createElement(
      "a",
      { href: `#${screen.route}`, ariaCurrent: screen === activeScreen ? "page" : null },
      screen.title,
    ),
  );
  setChildren(navigationBar, links);
  accountLink.hidden = !app.status;
  accountLink.textContent = session.token ? "Sign out" : "Sign in";
  let content;
  try {
    content = await (activeScreen?.render ?? renderSignInScreen)(app, signal, argument && decodeURIComponent(argument));
  } catch (error) {
    content = createElement("p.note.bad", getErrorMessage(error));
  }
  if (signal.aborted) return;
  const notices = createNoticeBox(app, signal, (status) => listDeviceNotices(status, activeScreen?.route === "doors"));
  setChildren(main, notices, content);
}

/** Move a viewing token from the query string to the session, so that it does not stay in the address bar. */
function consumeTokenParameter() {
  const match = location.search.match(/[?&]token=([^&]*)/);
  if (!match) return;
  session.token = new URLSearchParams(`token=${match[1].replaceAll("+", "%2B")}`).get("token");
  history.replaceState(null, "", location.pathname + location.hash);
}

accountLink.onclick = async (event) => {
  if (!session.token) return;
  event.preventDefault();
  if (!(await confirmLeaving())) return;
  session.token = null;
  refreshStatus().catch(showOfflineNote);
};
addEventListener("hashchange", async ({ oldURL }) => {
  if (!(await confirmLeaving())) return history.pushState(null, "", oldURL);
  await renderScreen();
  scrollTo(0, 0);
});
addEventListener("beforeunload", (event) => {
  if (getUnsavedWarning()) event.preventDefault();
});
consumeTokenParameter();
pollUntilAborted(new AbortController().signal, STATUS_INTERVAL_MS, refreshStatus, showOfflineNote);
