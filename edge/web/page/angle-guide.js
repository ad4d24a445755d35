// What an enrollment still lacks, as a chart of each ear's angles and as an instruction.

/** @import { Angle, EnrollmentSession, Side } from "./people-api.js" */
import { createElement } from "./dom.js";
import { capitalizeText, getRejectionHint } from "./messages.js";

/** @type {Side[]} */
const SIDES = ["left", "right"];
/** @type {Record<Angle, string>} */
export const ANGLE_LABELS = { profile: "From the side", oblique: "Turned a little", three_quarter: "Turned halfway" };
const ANGLES = /** @type {Angle[]} */ (Object.keys(ANGLE_LABELS));
// The yaw at the chart's two ends. Its three equal columns then meet at the API's edges, 15° and 35°.
const MIN_YAW_DEGREES = -5;
const MAX_YAW_DEGREES = 55;

/**
 * Return a chart of the angles that each ear has. With `session`, it marks the target and the measured yaw.
 * @param {Record<Side, Angle[]>} missingAngles
 * @param {Pick<EnrollmentSession, "pose" | "guidance">} [session]
 */
export function createAngleChart(missingAngles, session) {
  const { pose, guidance } = session ?? {};
  const rows = SIDES.map((side) => {
    const cells = ANGLES.map((angle) => {
      if (!missingAngles[side].includes(angle)) return createElement("span.done", "✓");
      return guidance?.side === side && guidance.angle === angle
        ? createElement("span.target", "Next")
        : createElement("span", "Missing");
    });
    const missingText = missingAngles[side].map((angle) => ANGLE_LABELS[angle]).join(", ");
    const ariaLabel = missingText ? `Missing: ${missingText}` : "No angle is missing";
    const track = createElement("div.track", { role: "img", ariaLabel }, cells);
    if (pose?.side === side) track.append(createYawMarker(pose.yaw));
    return [createElement("strong", `${capitalizeText(side)} ear`), track];
  });
  const headings = ANGLES.map((angle) => createElement("span", ANGLE_LABELS[angle]));
  return createElement("div.angles", createElement("div.headings", { ariaHidden: "true" }, headings), rows);
}

/** @param {number} yaw */
function createYawMarker(yaw) {
  const marker = createElement("i.yaw", { title: `The head is turned by ${Math.round(yaw)}°` });
  const fraction = (yaw - MIN_YAW_DEGREES) / (MAX_YAW_DEGREES - MIN_YAW_DEGREES);
  marker.style.left = `clamp(0.5rem, ${100 * fraction}%, 100% - 0.5rem)`;
  return marker;
}

/**
 * Return the user's next step.
 * @param {EnrollmentSession} session
 * @param {boolean} hasCamera
 */
export function getInstruction(session, hasCamera) {
  if (session.watching) return getCameraInstruction(session);
  if (session.samples.length) {
    return session.complete
      ? "Both ears are done. Check the views, then save."
      : "Add more views, or check these and save.";
  }
  const action = hasCamera ? "stand alone at the camera, or upload" : "upload";
  return `Take out earbuds, and tuck hair behind the ears. Then ${action} photos or a video of both ears, from several angles.`;
}

/** @param {EnrollmentSession} session */
function getCameraInstruction({ code, advice, guidance }) {
  if (code === "no_frames") return "The camera is not sending a picture.";
  if (code && advice && code !== "no_ear") return `${capitalizeText(getRejectionHint({ code, advice }))}.`;
  if (!guidance) return "Turn slowly from one ear to the other.";
  return {
    show_ear: `No ear is in view. Turn your ${guidance.side} ear to the camera.`,
    switch_ear: `That ear is done. Now turn your ${guidance.side} ear to the camera.`,
    turn_toward: "Slowly turn your face further towards the camera.",
    turn_away: "Slowly turn your face away from the camera.",
    hold: "Hold still.",
  }[guidance.movement];
}
