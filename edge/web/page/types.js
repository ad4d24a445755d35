// Types of the HTTP API's responses and of the application state. No browser loads this file.

/**
 * @typedef {object} Visit
 * @property {string} id
 * @property {string} local_time ISO 8601, in the device's time zone.
 * @property {string} camera On a fleet's leader, DOOR/CAMERA.
 * @property {string | null} name
 * @property {"granted" | "recognized" | "denied" | "command_failed" | "unknown" | "unusable"} verdict
 * @property {string | null} reason
 * @property {boolean} has_crop
 */

/**
 * The assessment of a camera's placement, from the latest ear.
 * @typedef {object} Placement
 * @property {string} verdict
 * @property {string} advice
 * @property {number | null} ear_px
 * @property {number} age Seconds since that ear was seen.
 * @property {boolean} in_view Whether it still is.
 */

/** @typedef {[x: number, y: number]} Point In fractions of the frame. */
/** @typedef {{groups: string[] | null, days: string[], hours: string}} AccessRule */

/**
 * @typedef {object} CameraStatus
 * @property {string} name
 * @property {boolean} up
 * @property {number} fps
 * @property {string[]} hints While the camera is down, the first one is the cause.
 * @property {Placement | null} aim
 * @property {[width: number, height: number] | null} size Of the upright frame.
 * @property {Point[]} zone Empty for the full frame.
 * @property {boolean} has_lock
 * @property {boolean} admits_nobody
 * @property {Visit | null} last_visit
 */

/**
 * @typedef {object} Status
 * @property {string} run Changes with each start of the service.
 * @property {string} time The device's local time, in ISO 8601.
 * @property {string} time_zone
 * @property {boolean} can_identify
 * @property {string | null} hardware_error
 * @property {string | null} fleet_error
 * @property {string[]} incomplete_doors The doors whose visits may be missing on this leader.
 * @property {{id: string}[]} events The latest, newest first.
 * @property {CameraStatus[]} cameras
 * @property {"on" | "off" | "failing"} event_store
 * @property {string} right The session's role.
 * @property {"leader" | "door" | null} fleet
 */

/**
 * @typedef {object} AccessInfo
 * @property {boolean} is_open Whether viewing needs no token.
 * @property {boolean} has_viewers Whether a viewing token is configured.
 * @property {boolean} can_manage Whether an admin token is configured.
 * @property {number | null} tls_port Null if this connection may already carry a token.
 */

/**
 * @typedef {object} App
 * @property {Status | null} status The latest response. Null while signed out.
 * @property {CameraStatus[]} cameras
 * @property {string} today The device's date, as YYYY-MM-DD.
 * @property {boolean} canManage
 * @property {boolean} isFollower Whether a fleet's leader owns the gallery, which makes it read-only here.
 * @property {(signal: AbortSignal, listener: () => void) => void} subscribeToStatus
 *   Calls `listener` now, and after each status update until `signal` aborts.
 * @property {(signal: AbortSignal, getWarning: () => string | null | false) => void} guardUnsavedChanges
 *   Until `signal` aborts, leaving the screen needs a confirmation whenever `getWarning` returns a sentence.
 * @property {() => Promise<void>} refreshStatus
 * @property {() => Promise<void>} renderScreen
 */

/**
 * `signal` aborts when the screen is replaced. `argument` is the decoded part of the URL's fragment after a slash.
 * @typedef {(app: App, signal: AbortSignal, argument?: string) => HTMLElement | Promise<HTMLElement>} ScreenRenderer
 */

export {};
