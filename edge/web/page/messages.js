// User-facing text for the API's codes. It is written in everyday words, for a door's manager.

/** @import { Strength } from "./people-api.js" */
/** @typedef {"" | "good" | "warn" | "bad"} Severity A CSS class. */

/** @type {Record<Strength, [label: string, severity: Severity, hint: string]>} */
export const STRENGTH_MESSAGES = {
  none: ["Enrol again", "bad", "No stored view is clear enough, so they are never recognized."],
  weak: ["Weak", "warn", "With so few views or angles they will often be missed. Add both ears, from several angles."],
  fair: ["Fair", "", "More views, from other angles, would help."],
  strong: ["Strong", "good", ""],
};

export const FOLLOWER_MESSAGE = "This door follows a leading gallery. Change people there.";
export const MAX_DATE = "9999-12-31"; // a date input otherwise takes years of six digits
const DATE_FORMAT = new Intl.DateTimeFormat([], { dateStyle: "medium", timeZone: "UTC" });

/**
 * These replace the API's hints that are written for the command line.
 * @type {Record<string, string | undefined>}
 */
const REJECTION_HINTS = {
  someone_else: "this looks like someone else",
  several_people: "they seem to show more than one person",
  repeat: "it was already added",
  two_people: "two people seemed to be in view; try again alone, or one ear at a time",
  unclear_subject: "this may be someone in the background; stand alone in the middle of the picture",
};

/** @param {{code: string, advice: string}} rejection */
export function getRejectionHint({ code, advice }) {
  return REJECTION_HINTS[code] ?? advice;
}

/** @param {string} text */
export function capitalizeText(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** @param {number} count */
export function formatSampleCount(count) {
  return `${count} view${count === 1 ? "" : "s"}`;
}

/**
 * Split a list of group names or card numbers at commas and semicolons.
 * @param {string} text
 * @param {string[]} [storedItems] Those that contain a separator stay whole.
 */
export function parseList(text, storedItems = []) {
  const separator = /[,;，、；،]/;
  const wholeItems = storedItems.filter((item) => separator.test(item) && text.includes(item));
  const remainingText = wholeItems.reduce((rest, item) => rest.replace(item, ","), text);
  return [...wholeItems, ...remainingText.split(separator).map((item) => item.trim())].filter(Boolean);
}

/**
 * Return the calendar date `isoDate` with its year, in the browser's language. No time zone shifts it.
 * @param {string} isoDate
 */
export function formatDate(isoDate) {
  return DATE_FORMAT.format(new Date(`${isoDate}T00:00Z`));
}
