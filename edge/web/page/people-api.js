// The API's types for people and enrollment, and the requests that the screens for them share.

import { callApi, createApiImage, HttpError, pollUntilAborted } from "./api.js";
import { createElement } from "./dom.js";

/** @typedef {"left" | "right"} Side */
/** @typedef {"profile" | "oblique" | "three_quarter"} Angle */
/** @typedef {Record<Side, Angle[]> | null} MissingAngles Null if the models estimate no head pose. */
/** @typedef {"none" | "weak" | "fair" | "strong"} Strength */
/** @typedef {{label: string, code: string, advice: string}} Rejection */

/**
 * @typedef {object} PersonSummary
 * @property {string} name
 * @property {string} person_id
 * @property {string[]} groups
 * @property {string[]} cards
 * @property {string | null} until
 * @property {boolean | null} expired By the device's date. Null if that depends on a clock that is not set.
 * @property {string | null} consent
 * @property {string | null} enrolled
 * @property {number} usable The number of samples that are matched.
 * @property {Strength} strength
 * @property {MissingAngles} missing_angles
 */

/** @typedef {{view: number, added: string | null, fault: string | null, side: Side | null, adapted: boolean}} Sample */
/** @typedef {PersonSummary & {views: Sample[]}} Person */
/** @typedef {{id: string, label: string, side: Side, angle: Angle | null}} PendingSample */
/** @typedef {"show_ear" | "switch_ear" | "turn_toward" | "turn_away" | "hold"} Movement */

/**
 * @typedef {object} EnrollmentSession
 * @property {string} id
 * @property {string} name
 * @property {boolean} watching Whether it is capturing from a camera.
 * @property {Record<Side, number>} views The number of samples so far.
 * @property {PendingSample[]} samples
 * @property {MissingAngles} missing_angles
 * @property {boolean} complete Whether both ears have every angle.
 * @property {{side: Side, angle: Angle, yaw: number} | null} pose Measured on the latest frame.
 * @property {{side: Side, angle: Angle, movement: Movement} | null} guidance
 * @property {string | null} code The rejection code of the latest frame.
 * @property {string | null} advice The hint for `code`.
 * @property {Rejection[]} rejections
 */

/**
 * @typedef {object} EnrollmentResult
 * @property {string} name
 * @property {string | null} person_id Null unless samples were stored.
 * @property {number} added
 * @property {Strength} strength
 * @property {MissingAngles} missing_angles
 * @property {string[]} resembles
 * @property {(Rejection & {id: string})[]} rejected_samples Those that prevented storing any.
 */

/**
 * Return the path under /api of a person, or of their `subpath`. A name would not do: it may change, or be "..".
 * @param {string} personId
 */
export function getPersonPath(personId, subpath = "") {
  return `people/${encodeURIComponent(personId)}${subpath}?by=id`;
}

/**
 * @param {unknown} error
 * @param {number} status
 * @returns {error is HttpError}
 */
export function hasStatus(error, status) {
  return error instanceof HttpError && error.status === status;
}

/**
 * Return a square with the image at `path` under /api, or with a notice if that fails to load.
 * @param {string} path
 * @param {string} alt
 */
export function createThumbnail(path, alt) {
  return createElement("span.thumbnail", createApiImage(path, alt));
}

/**
 * Return a controller that also aborts with `parentSignal`. `AbortSignal.any` would need Safari 17.4.
 * @param {AbortSignal} parentSignal
 */
export function createChildController(parentSignal) {
  const controller = new AbortController();
  if (parentSignal.aborted) controller.abort();
  parentSignal.addEventListener("abort", () => controller.abort(), { signal: controller.signal });
  return controller;
}

/**
 * Poll `getPath()` until `signal` aborts. A response that a later request or a change may have outdated is dropped.
 * @template Data
 * @param {AbortSignal} signal
 * @param {number} intervalMs
 * @param {() => string} getPath
 * @param {(data: Data) => void} onData
 * @param {(error: unknown) => void} onError
 */
export function watchResource(signal, intervalMs, getPath, onData, onError) {
  let generation = 0;
  let pendingChangeCount = 0;

  async function refresh() {
    const requestGeneration = ++generation;
    const isCurrent = () => requestGeneration === generation && pendingChangeCount === 0 && !signal.aborted;
    await callApi("GET", getPath()).then(
      (data) => isCurrent() && onData(/** @type {Data} */ (data)),
      (error) => isCurrent() && onError(error),
    );
  }

  /** @type {typeof callApi} */
  const sendChange = async (method, path, body) => {
    pendingChangeCount++;
    try {
      return await callApi(method, path, body);
    } finally {
      pendingChangeCount--;
      generation++;
    }
  };

  pollUntilAborted(signal, intervalMs, refresh);
  return { refresh, sendChange };
}
