// A camera's placement, which the page calls its aim.

/** @import { Severity } from "./messages.js" */
/** @import { App, CameraStatus } from "./types.js" */
import { createElement, memoizeRender, setChildren } from "./dom.js";
import { capitalizeText } from "./messages.js";
import { formatAge } from "./time.js";

/**
 * Return the badge's label and severity. Only the rating of an ear that is in view has a color.
 * @param {CameraStatus} camera
 * @returns {[label: string, severity: Severity]}
 */
function getPlacementLabel({ up, aim }) {
  if (!up) return ["Camera down", "bad"];
  if (!aim) return ["Aim: not checked", ""];
  if (aim.verdict === "checking") return ["Aim: checking", ""];
  if (!aim.in_view) return [`Last check: ${aim.verdict}`, ""];
  return [`Aim: ${aim.verdict}`, aim.verdict === "good" ? "good" : "warn"];
}

/**
 * Return the sentences that explain the badge.
 * @param {CameraStatus} camera
 */
function listPlacementTexts({ up, aim, hints }) {
  if (!up) return [`${capitalizeText(hints[0])}.`];
  if (!aim) return [...hints, "To check the aim, walk past the camera as a visitor would."];
  const sizeText = aim.ear_px === null ? "" : `, ${aim.ear_px} px tall`;
  const earText = aim.in_view ? `Ear in view${sizeText}.` : `An ear was last in view ${formatAge(aim.age)}${sizeText}.`;
  return [...new Set([earText, aim.advice, ...hints.filter((hint) => !hint.startsWith("No ear in view"))])];
}

/**
 * Return a badge that follows the camera's placement rating until `signal` aborts.
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 */
export function createPlacementBadge(app, cameraIndex, signal) {
  const badge = createElement("span");
  const render = memoizeRender((/** @type {[string, Severity]} */ [label, severity]) => {
    badge.className = `pill aim ${severity}`;
    badge.textContent = label;
  });
  app.subscribeToStatus(signal, () => render(getPlacementLabel(app.cameras[cameraIndex])));
  return badge;
}

/**
 * Return a paragraph that follows the camera's placement hints until `signal` aborts.
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 */
export function createPlacementHints(app, cameraIndex, signal) {
  const paragraph = createElement("p.soft.hints");
  const render = memoizeRender((/** @type {string[]} */ texts) =>
    setChildren(paragraph, texts.filter(Boolean).join(" ")),
  );
  app.subscribeToStatus(signal, () => render(listPlacementTexts(app.cameras[cameraIndex])));
  return paragraph;
}
