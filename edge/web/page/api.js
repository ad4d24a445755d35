import { createElement } from "./dom.js";

const HIDDEN_TAB_INTERVAL_MS = 300;
const RETRY_INTERVAL_MS = 1000;

/** Return null where the browser denies storage, as it may in another site's frame. */
function getSessionStorage() {
  try {
    return sessionStorage;
  } catch {
    return null;
  }
}

let sessionToken = getSessionStorage()?.getItem("token") ?? null;

/** The token is stored for the lifetime of the tab, and sent only in the Authorization header. */
export const session = {
  get token() {
    return sessionToken;
  },
  set token(value) {
    sessionToken = value;
    if (value) getSessionStorage()?.setItem("token", value);
    else getSessionStorage()?.removeItem("token");
  },
};

/** A response with an error status. The message is a sentence for the user. */
export class HttpError extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   * @param {unknown} [body] The parsed response.
   */
  constructor(status, detail, body) {
    super(`${detail.charAt(0).toUpperCase()}${detail.slice(1).replace(/\.$/, "")}.`);
    this.status = status;
    this.body = body;
  }
}

/**
 * @typedef {object} RequestOptions
 * @property {object} [body] A Blob is sent unchanged, and anything else as JSON.
 * @property {string | null} [token] Defaults to the session's.
 * @property {number} [timeoutMs]
 */

/**
 * Return the response if it is successful. Throw HttpError for an error status, and Error for a network failure.
 * @param {string} method
 * @param {string} path
 * @param {RequestOptions} [options]
 */
export async function sendRequest(method, path, { body, token = session.token, timeoutMs } = {}) {
  /** @type {Record<string, string>} */
  const headers = {};
  // Header values are Latin-1, so each UTF-8 byte becomes one character.
  if (token) headers.Authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}`;
  const payload = body === undefined || body instanceof Blob ? body : JSON.stringify(body);
  if (typeof payload === "string") headers["Content-Type"] = "application/json";
  const signal = timeoutMs ? AbortSignal.timeout(timeoutMs) : null;
  const response = await fetch(path, { method, headers, body: payload, signal }).catch(() => {
    throw new Error("No answer from the device.");
  });
  if (response.ok) return response;
  const errorBody = await response.json().catch(() => ({}));
  throw new HttpError(response.status, errorBody.detail ?? response.statusText, errorBody);
}

/**
 * GET `path`, and return its parsed body. The caller declares the type.
 * @template Result
 * @param {string} path
 * @param {RequestOptions} [options]
 * @returns {Promise<Result>}
 */
export async function fetchJson(path, options) {
  return (await sendRequest("GET", path, options)).json();
}

/**
 * Call the endpoint `path` under /api, and return its parsed body, or null for status 204.
 * @template Result
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<Result>}
 */
export async function callApi(method, path, body) {
  const response = await sendRequest(method, `api/${path}`, { body });
  return response.status === 204 ? /** @type {Result} */ (null) : response.json();
}

/**
 * Return an image that loads `path` under /api with the session's token, and removes itself if that fails.
 * @param {string} path
 * @param {string} alt
 */
export function createApiImage(path, alt) {
  const image = createElement("img", { alt });
  image.onload = () => URL.revokeObjectURL(image.src);
  sendRequest("GET", `api/${path}`)
    .then(async (response) => {
      image.src = URL.createObjectURL(await response.blob());
    })
    .catch(() => image.remove());
  return image;
}

/**
 * Run `task` repeatedly until `signal` aborts. A hidden tab skips it, so that the device encodes no frames for it.
 * @param {AbortSignal} signal
 * @param {number} intervalMs The delay after each successful run.
 * @param {() => Promise<unknown>} task
 * @param {(error: unknown) => void} [onError]
 */
export async function pollUntilAborted(signal, intervalMs, task, onError) {
  while (!signal.aborted) {
    let delayMs = HIDDEN_TAB_INTERVAL_MS;
    if (!document.hidden) {
      try {
        await task();
        delayMs = intervalMs;
      } catch (error) {
        onError?.(error);
        delayMs = RETRY_INTERVAL_MS;
      }
    }
    await new Promise((resolve) => setTimeout(resolve, delayMs));
  }
}
