// User-facing text for visits. It is written in everyday words, for a door's manager.

/** @import { Severity } from "./messages.js" */
/** @import { Visit } from "./types.js" */
import { capitalizeText } from "./messages.js";
import { formatDeviceTime } from "./time.js";

/** @type {Record<string, string | undefined>} */
const REASON_MESSAGES = {
  flat: "No turn of the head was seen, so it could have been a photo. A small turn is enough.",
  not_allowed: "No rule of this door allows them in.",
  not_nearest: "Someone else was nearer to the camera.",
  outside_hours: "This door's rules do not allow them in at this time.",
  expired: "Their last day has passed.",
  no_claim: "This door also needs their card, and none was read.",
  mismatch: "Their card or name was given, but the ear at the door did not match theirs.",
  no_ear: "Their card or name was given, but no clear ear was in view.",
  unknown_card: "A card was shown that belongs to nobody here.",
  unknown_name: "Entry was asked for under a name that is not enrolled.",
  clock_unset: "This device's clock is not set, so it cannot tell who may enter now.",
  old_bundle: "This device's recognition is too old to open a door. Ask whoever set it up to update it.",
  too_small: "The ear was too small in the picture.",
  cut_off: "The ear was at the edge of the picture.",
  blurred: "The ear was blurred. More light or a slower walk helps.",
  overexposed: "The ear was too bright.",
  badly_aligned: "The ear was turned too far from the camera.",
  covered: "Hair, a hat or something else covered the ear.",
  hair: "Hair covers the ear.",
  earbud: "Something is in the ear.",
};

/**
 * A grant is "Allowed", since no event says that a lock opened or that anyone went in.
 * @type {Record<Visit["verdict"], [label: string, severity: Severity, explanation?: string]>}
 */
const DECISION_MESSAGES = {
  granted: ["Allowed", "good"],
  recognized: ["Recognized", "warn", "No decision on entry is recorded."],
  denied: ["Not allowed", "bad"],
  command_failed: ["Lock failed", "bad"],
  unknown: [
    "Not recognized",
    "warn",
    "The ear was clear, and matched nobody. If they are enrolled, add views from this camera.",
  ],
  unusable: ["No clear view", "warn"],
};

/** @param {string} code */
export function getReasonMessage(code) {
  return REASON_MESSAGES[code] ?? capitalizeText(code);
}

/**
 * Return the display strings of `visit`.
 * @param {Visit} visit
 * @param {string} today
 */
export function formatVisit(visit, today) {
  const [label, severity, explanation = ""] = DECISION_MESSAGES[visit.verdict];
  return {
    name: visit.name ?? "Someone",
    label,
    severity,
    time: formatDeviceTime(visit.local_time, today),
    explanation: visit.reason ? getReasonMessage(visit.reason) : explanation,
  };
}
