/** @import { EnrollmentResult, PendingSample } from "./people-api.js" */
import { ANGLE_LABELS } from "./angle-guide.js";
import { createElement, memoizeRender, setChildren } from "./dom.js";
import { capitalizeText, formatSampleCount, getRejectionHint } from "./messages.js";
import { createThumbnail } from "./people-api.js";

/**
 * @typedef {object} ReviewState
 * @property {PendingSample[]} samples
 * @property {EnrollmentResult["rejected_samples"]} markedSamples
 * @property {{label: string, reason: string}[]} rejectedFiles
 * @property {boolean} canRemove
 */

/**
 * Return the list of the samples that Save would store, and of the files that gave none.
 * @param {string} sessionPath
 * @param {(sampleId: string) => void} onRemove
 */
export function createSampleReview(sessionPath, onRemove) {
  const heading = createElement("h2");
  const caption = createElement("p.soft");
  const sampleList = createElement("ul.pending-views");
  const rejectedBox = createElement("div.note.warn.rejected-files", { role: "status" });
  /**
   * By sample id, so that each image is requested once.
   * @type {Map<string, ReturnType<typeof createTile>>}
   */
  let tiles = new Map();

  /** @param {PendingSample} sample */
  function createTile({ id, label, side, angle }) {
    const path = `${sessionPath}/samples/${id}`;
    const title = `${capitalizeText(side)} ear`;
    const problem = createElement("span.problem");
    const removeButton = createElement(
      "button.remove",
      { type: "button", ariaLabel: `Remove the view from ${label}`, onclick: () => onRemove(id) },
      "×",
    );
    const element = createElement(
      "li",
      createElement("div.pair", createThumbnail(`${path}/head`, "The head"), createThumbnail(path, title)),
      createElement("strong", title),
      angle && createElement("span", ANGLE_LABELS[angle]),
      createElement("span.soft.source", { title: label }, label),
      problem,
      removeButton,
    );
    return { element, problem, removeButton };
  }

  /** @type {(samples: PendingSample[]) => void} */
  const renderSamplesIfChanged = memoizeRender((samples) => {
    tiles = new Map(samples.map((sample) => [sample.id, tiles.get(sample.id) ?? createTile(sample)]));
    heading.textContent = samples.length ? `${formatSampleCount(samples.length)} to save` : "No views yet";
    caption.textContent = samples.length
      ? "Check that each one shows the right person. Only the close-up of the ear is saved."
      : "Each view appears here before anything is saved.";
    setChildren(
      sampleList,
      [...tiles.values()].map(({ element }) => element),
    );
  });

  /** @type {(files: ReviewState["rejectedFiles"]) => void} */
  const renderRejectedIfChanged = memoizeRender((files) => {
    const items = files.map(({ label, reason }) => createElement("li", createElement("b", label), `: ${reason}.`));
    setChildren(rejectedBox, items.length > 0 && [createElement("h3", "Not used"), createElement("ul", items)]);
  });

  return {
    elements: [heading, caption, rejectedBox, sampleList],
    /** @param {ReviewState} state */
    renderState({ samples, markedSamples, rejectedFiles, canRemove }) {
      renderSamplesIfChanged(samples);
      renderRejectedIfChanged(rejectedFiles);
      for (const [id, { element, problem, removeButton }] of tiles) {
        const rejection = markedSamples.find((sample) => sample.id === id);
        element.classList.toggle("marked", Boolean(rejection));
        problem.textContent = rejection ? `${capitalizeText(getRejectionHint(rejection))}.` : "";
        removeButton.hidden = !canRemove;
      }
    },
  };
}
