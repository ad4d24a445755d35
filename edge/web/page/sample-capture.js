/** @import { EnrollmentResult, EnrollmentSession } from "./people-api.js" */
/** @import { App } from "./types.js" */
import { createAngleChart, getInstruction } from "./angle-guide.js";
import { callApi, HttpError } from "./api.js";
import { createCameraPreview } from "./camera-preview.js";
import {
  createButton,
  createElement,
  createErrorNote,
  createField,
  getErrorMessage,
  memoizeRender,
  setChildren,
} from "./dom.js";
import { formatSampleCount, getRejectionHint } from "./messages.js";
import { createChildController, hasStatus, watchResource } from "./people-api.js";
import { createSampleReview } from "./sample-review.js";
import { UploadQueue } from "./upload-queue.js";

const POLL_INTERVAL_MS = 300;
const UNKNOWN_OUTCOME_MESSAGE =
  "The device did not answer, so this may or may not be saved. Press Save again: nothing is saved twice.";
const CONFIRMABLE_CODES = ["someone_else", "several_people", "unclear_subject"];
// These concern single samples. The other codes concern the samples as a set.
const SINGLE_SAMPLE_CODES = ["someone_else", "other_name"];

/**
 * Return the enrollment step that collects samples from a camera or from files, and stores all or none on Save.
 * @param {App} app
 * @param {AbortSignal} screenSignal Aborting it cancels the session.
 * @param {EnrollmentSession} session
 * @param {{isNew: boolean, onStored: (result: EnrollmentResult) => void}} options
 */
export function createCaptureStep(app, screenSignal, session, { isNew, onStored }) {
  const path = `enrolments/${session.id}`;
  const controller = createChildController(screenSignal); // aborted once the session is stored or has ended
  const { signal } = controller;
  const watcher = watchResource(signal, POLL_INTERVAL_MS, () => path, showSession, handlePollError);
  const uploads = new UploadQueue(signal, uploadFile, renderStep);
  const review = createSampleReview(path, (id) => changeSession("DELETE", `samples/${id}`));
  const camera = createCameraPicker(app, signal, () => changeSession("DELETE", "camera"));
  /** @type {EnrollmentResult["rejected_samples"]} */
  let rejectedSamples = []; // by the last Save
  let pendingChangeCount = 0;
  let wasCollecting = false;
  let isSaving = false;
  let isOutcomeUnknown = false; // the last Save got no response

  const errorNote = createErrorNote();
  const instructionNote = createElement("p.note.guide", { role: "status" });
  const chartBox = createElement("div");
  const nameInput = createElement("input", { name: "name", value: session.name, autocomplete: "off" });
  const nameField = createField("Save under another name", nameInput);
  const fileInput = createElement("input", { type: "file", multiple: true, hidden: true, onchange: addSelectedFiles });
  const uploadButton = createButton("Upload files", () => fileInput.click());
  const captureButton = createButton("", toggleCapture);
  const saveButton = createButton("", () => storeSamples(false), "primary");
  const forceButton = createButton("It is the right person: save all", () => storeSamples(true), "danger");
  const waitNote = createElement("span.soft");
  const cancelLink = createElement("a.cancel", { href: "#people" }, "Cancel");
  // Save follows the samples, so that nobody reaches it on a phone without passing them.
  const saveBar = createElement(
    "div.stack.save-bar",
    errorNote,
    nameField,
    createElement("div.row", saveButton, forceButton, waitNote, cancelLink),
  );
  const reviewCard = createElement("section.card.stack", review.elements, saveBar);
  const renderChartIfChanged = memoizeRender(() => setChildren(chartBox, createProgress(session)));

  function renderStep() {
    const { samples, watching } = session;
    setLabel(instructionNote, uploads.progressText || getInstruction(session, app.cameras.length > 0));
    renderChartIfChanged([session.missing_angles, session.views, session.pose, session.guidance]);
    const rejectedFiles = session.rejections.map((rejection) => ({
      label: rejection.label,
      reason: getRejectionHint(rejection),
    }));
    review.renderState({
      samples,
      markedSamples: rejectedSamples.filter(({ code }) => SINGLE_SAMPLE_CODES.includes(code)),
      rejectedFiles: [...rejectedFiles, ...uploads.failures],
      canRemove: !watching && !isSaving,
    });
    const isCollecting = watching || uploads.isActive;
    const isChanging = isCollecting || pendingChangeCount > 0 || isSaving;
    if (wasCollecting && !isCollecting) reviewCard.scrollIntoView({ block: "nearest" });
    wasCollecting = isCollecting;
    const saveLabel = samples.length ? `Save ${formatSampleCount(samples.length)}` : "Save";
    setLabel(saveButton, isSaving ? "Saving…" : saveLabel);
    setLabel(captureButton, watching ? "Stop the camera" : "Use the camera");
    setLabel(waitNote, watching ? "Stop the camera to save." : uploads.progressText);
    saveButton.disabled = isChanging || samples.length === 0;
    forceButton.disabled = isChanging;
    forceButton.hidden =
      !rejectedSamples.length || rejectedSamples.some(({ code }) => !CONFIRMABLE_CODES.includes(code));
    captureButton.disabled = uploads.isActive || isSaving;
    uploadButton.disabled = isSaving;
  }

  /** @param {EnrollmentSession} latestSession */
  function showSession(latestSession) {
    const ids = latestSession.samples.map(({ id }) => id);
    if (String(ids) !== String(session.samples.map(({ id }) => id))) {
      // The last Save's decision on the set no longer applies, and a new sample has not been checked.
      const hasNewSample = ids.some((id) => !session.samples.some((sample) => sample.id === id));
      rejectedSamples = rejectedSamples.filter(
        ({ id, code }) => !hasNewSample && ids.includes(id) && SINGLE_SAMPLE_CODES.includes(code),
      );
      if (!rejectedSamples.length) errorNote.textContent = "";
    }
    session = latestSession;
    renderStep();
  }

  /** @param {unknown} error */
  function handlePollError(error) {
    if (!hasStatus(error, 404)) return; // the application shows an outage
    // A repeated Save returns the result of the last one, if that succeeded.
    if (isOutcomeUnknown) storeSamples(false);
    else showEndedNote();
  }

  /** @param {string} message */
  function showError(message) {
    errorNote.textContent = message;
    errorNote.scrollIntoView({ block: "center" });
  }

  function showEndedNote() {
    controller.abort();
    const outcome = isOutcomeUnknown ? "Look under People to see whether it was saved." : "Nothing was saved.";
    const message = `This enrolment has ended, for example after a restart or ten minutes away. ${outcome}`;
    const restartButton = createButton("Start again", app.renderScreen, "primary");
    setChildren(step, createElement("div.card.stack", createElement("p.note.warn", message), restartButton));
  }

  /**
   * @param {string} method
   * @param {string} subpath
   */
  async function changeSession(method, subpath) {
    pendingChangeCount++;
    renderStep();
    try {
      showSession(await watcher.sendChange(method, `${path}/${subpath}`));
    } catch (error) {
      // A 404 follows a second tap on one sample, or the session's end, which the next poll reports.
      if (!hasStatus(error, 404)) showError(getErrorMessage(error));
    }
    pendingChangeCount--;
    renderStep();
  }

  function toggleCapture() {
    if (session.watching) changeSession("DELETE", "camera");
    else changeSession("PUT", `camera/${camera.getIndex()}`);
  }

  function addSelectedFiles() {
    uploads.addFiles([...(fileInput.files ?? [])]);
    fileInput.value = "";
  }

  /** @param {File} file */
  async function uploadFile(file) {
    showSession(await watcher.sendChange("POST", `${path}/files?${new URLSearchParams({ label: file.name })}`, file));
  }

  /** @param {boolean} force Whether to store samples that may be another person's. */
  async function storeSamples(force) {
    const body = { samples: session.samples.map(({ id }) => id), name: nameField.hidden ? null : nameInput.value };
    isSaving = true;
    errorNote.textContent = "";
    renderStep();
    try {
      /** @type {EnrollmentResult} */
      const result = await watcher.sendChange("POST", `${path}/finish?force=${force}`, body);
      isOutcomeUnknown = false;
      if (result.added) {
        controller.abort();
        return onStored(result);
      }
      rejectedSamples = result.rejected_samples;
      showError(`Nothing was saved. ${describeRefusal(rejectedSamples)}`);
    } catch (error) {
      if (hasStatus(error, 404)) return showEndedNote();
      isOutcomeUnknown = !(error instanceof HttpError);
      if (isNew && hasStatus(error, 409) && error.message.includes("already enrolled")) nameField.hidden = false;
      showError(isOutcomeUnknown ? UNKNOWN_OUTCOME_MESSAGE : getErrorMessage(error));
    }
    isSaving = false;
    renderStep();
    reviewCard.querySelector(".marked")?.scrollIntoView({ block: "nearest" });
  }

  const step = createElement(
    "div.stack.capture",
    {
      ondragover: (event) => event.preventDefault(),
      ondrop(event) {
        event.preventDefault(); // the browser would open the file in place of this page
        if (!isSaving) uploads.addFiles([...(event.dataTransfer?.files ?? [])]);
      },
    },
    createElement("h1", isNew ? `Enrol ${session.name}` : `Add views of ${session.name}`),
    createElement(
      "div.columns",
      createElement(
        "section.card.stack",
        camera.elements,
        instructionNote,
        chartBox,
        createElement("div.sources", app.cameras.length > 0 && captureButton, uploadButton, fileInput),
      ),
      reviewCard,
    ),
  );
  app.guardUnsavedChanges(signal, () => {
    const hasInput = isNew || session.samples.length > 0 || session.watching || uploads.isActive;
    if (isSaving || isOutcomeUnknown) return "The device has not yet confirmed that these views are saved.";
    return hasInput && `This enrolment of ${session.name} is not saved.`;
  });
  screenSignal.addEventListener("abort", () => {
    if (!isSaving) callApi("DELETE", path).catch(() => {}); // the server also expires idle sessions
  });
  nameField.hidden = true;
  renderStep();
  return step;
}

/**
 * Set the text of `element` only if it differs, since replacing a text node cancels a tap on it.
 * @param {HTMLElement} element
 * @param {string} text
 */
function setLabel(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {EnrollmentSession} session */
function createProgress(session) {
  const { missing_angles: missingAngles, views } = session;
  if (missingAngles) return createAngleChart(missingAngles, session);
  const counts = `Left ear: ${formatSampleCount(views.left)}. Right ear: ${formatSampleCount(views.right)}.`;
  return createElement("p.soft", `${counts} This device does not measure the head's angle.`);
}

/** @param {EnrollmentResult["rejected_samples"]} rejectedSamples */
function describeRefusal(rejectedSamples) {
  if (!rejectedSamples.length) return "They already have these views.";
  const setRejection = rejectedSamples.find(({ code }) => !SINGLE_SAMPLE_CODES.includes(code));
  return setRejection
    ? `Check the views: ${getRejectionHint(setRejection)}.`
    : "Remove the views that are marked in red, then save again.";
}

/**
 * Return the preview of one camera, with a selector if there are several.
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {() => void} onChange
 */
function createCameraPicker(app, signal, onChange) {
  const options = app.cameras.map(({ name }) => createElement("option", name));
  const select = createElement("select", { ariaLabel: "Camera", hidden: options.length < 2 }, options);
  const previewBox = createElement("div");
  let previewController = new AbortController();

  function restartPreview() {
    previewController.abort();
    previewController = createChildController(signal);
    const preview = createCameraPreview(app, select.selectedIndex, previewController.signal);
    preview.classList.add("viewer");
    setChildren(previewBox, preview);
  }

  select.onchange = () => {
    restartPreview();
    onChange();
  };
  if (options.length) restartPreview();
  return {
    elements: options.length > 0 && createElement("div.camera-picker", previewBox, select),
    getIndex: () => select.selectedIndex,
  };
}
