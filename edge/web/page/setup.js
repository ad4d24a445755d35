/** @import { Child } from "./dom.js" */
/** @import { AccessRule, App, Point, ScreenRenderer } from "./types.js" */
import { callApi, HttpError } from "./api.js";
import { createCameraPreview } from "./camera-preview.js";
import { createButton, createElement, createErrorNote, createField, createHandler, setChildren } from "./dom.js";
import { createPlacementBadge, createPlacementHints } from "./placement.js";
import { createRulesEditor, findRuleError } from "./rules-editor.js";
import { createTimeZoneNote } from "./time.js";
import { createRectangle, createZoneEditor, rotateCorners } from "./zone-editor.js";

/** @typedef {{zone: Point[] | null, min_ear: number | null, rotate: number, allow: AccessRule[] | null}} Settings */
/** @typedef {keyof Settings} SettingName */
/** @typedef {Settings & {name: string, mirror: boolean, fixed: SettingName[], unconfirmed: boolean}} CameraSetup */

/** @type {SettingName[]} */
const SETTING_NAMES = ["zone", "min_ear", "rotate", "allow"];
const ROTATION_LABELS = { 0: "Not turned", 90: "90° right", 180: "180°", 270: "90° left" };
const NEW_ZONE = createRectangle([0.25, 0.1], [0.75, 0.9]);
const MAX_EAR_PX = 8192;
const CONFLICT_MESSAGE =
  "Nothing was saved, because this door's setup was changed elsewhere in the meantime. Press Undo to load it.";

/**
 * `argument` is the camera's index.
 * @type {ScreenRenderer}
 */
export const renderSetupScreen = async (app, signal, argument) => {
  /** @type {[CameraSetup[], Record<string, number>]} */
  const [cameras, groups] = await Promise.all([callApi("GET", "cameras"), callApi("GET", "groups")]);
  const cameraIndex = cameras[Number(argument)] ? Number(argument) : 0;
  const links = cameras.map(({ name }, index) =>
    createElement("a.button", { href: `#setup/${index}`, ariaCurrent: index === cameraIndex ? "page" : null }, name),
  );
  const container = createElement("div");
  let formController = new AbortController();
  signal.addEventListener("abort", () => formController.abort());

  /**
   * @param {CameraSetup} camera
   * @param {string} statusText
   */
  function showForm(camera, statusText) {
    formController.abort();
    formController = new AbortController();
    if (signal.aborted) return;
    const form = { app, cameraIndex, signal: formController.signal, camera, draft: structuredClone(camera) };
    setChildren(container, createSetupForm(form, Object.keys(groups), statusText, showForm));
  }

  showForm(cameras[cameraIndex], "");
  return createElement("div.stack", links.length > 1 && createElement("div.row.tabs", links), container);
};

/**
 * @typedef {object} FormState
 * @property {App} app
 * @property {number} cameraIndex
 * @property {AbortSignal} signal
 * @property {CameraSetup} camera As saved.
 * @property {Settings} draft As edited.
 */

/**
 * @param {FormState} state
 * @param {string[]} groupNames
 * @param {string} statusText Shown while nothing is changed.
 * @param {(camera: CameraSetup, statusText: string) => void} showForm
 */
function createSetupForm(state, groupNames, statusText, showForm) {
  const { app, cameraIndex, signal, camera, draft } = state;
  const errorNote = createErrorNote();
  const statusLabel = createElement("span.soft", { role: "status" });
  const saveButton = createElement("button.primary", "Save");
  const undoButton = createButton(
    "Undo",
    createHandler(errorNote, async () => {
      /** @type {CameraSetup[]} */
      const cameras = await callApi("GET", "cameras");
      showForm(cameras[cameraIndex], "");
    }),
  );
  const saveBar = createElement(
    "div.card.savebar",
    errorNote,
    createElement("div.row", saveButton, undoButton, statusLabel),
  );
  const listChangedNames = () =>
    SETTING_NAMES.filter((name) => JSON.stringify(draft[name]) !== JSON.stringify(camera[name]));

  function renderSaveBar() {
    const isChanged = listChangedNames().length > 0;
    saveButton.disabled = undoButton.disabled = !isChanged;
    statusLabel.textContent = isChanged ? "Not saved yet." : statusText;
    saveBar.classList.toggle("pinned", isChanged || Boolean(statusText));
  }

  const onsubmit = createHandler(errorNote, async () => {
    const names = listChangedNames();
    const ruleError = names.includes("allow") && findRuleError(draft.allow);
    if (ruleError) throw new Error(ruleError);
    /** @param {Settings} settings @param {SettingName[]} keys */
    const select = (settings, keys) => Object.fromEntries(keys.map((name) => [name, settings[name]]));
    // A zone is drawn for one rotation, so a change of either expects both.
    const isGeometric = names.includes("zone") || names.includes("rotate");
    const expected = select(camera, isGeometric ? [...names, "zone", "rotate"] : names);
    /** @type {CameraSetup} */
    let saved;
    try {
      saved = await callApi("PATCH", `cameras/${cameraIndex}`, { ...select(draft, names), expected });
    } catch (error) {
      throw error instanceof HttpError && error.status === 409 ? new Error(CONFLICT_MESSAGE) : error;
    }
    showForm(saved, "Saved. It applies now.");
  });

  app.guardUnsavedChanges(signal, () => listChangedNames().length > 0 && "This door's new setup is not saved.");
  const rulesEditor = createRulesEditor(camera.allow, groupNames, (rules) => {
    draft.allow = rules;
    renderSaveBar();
  });
  const rulesCard = createElement(
    "section.card.stack",
    createElement("h2", "Who may enter"),
    camera.unconfirmed &&
      createElement(
        "p.note.warn",
        "Rules were saved for a camera that is gone, and this one is new. Set its rules here.",
      ),
    createSettingBox(camera, "allow", rulesEditor),
    createTimeZoneNote(app, signal),
  );
  return createElement(
    "form.stack.setup",
    { onsubmit },
    createElement("div.columns", createPictureCard(state, renderSaveBar), rulesCard),
    saveBar,
  );
}

/**
 * Return the card with the zone, the rotation and the minimum ear size, which it edits in `draft`.
 * @param {FormState} state
 * @param {() => void} onChange
 */
function createPictureCard({ app, cameraIndex, signal, camera, draft }, onChange) {
  const isZoneEditable = !camera.fixed.includes("zone");
  /** Return the rotation from the saved picture to the edited one. Mirroring follows rotation, and so reverses it. */
  const getPendingRotation = () => ((camera.mirror ? -1 : 1) * (draft.rotate - camera.rotate) + 360) % 360;
  /** @param {Partial<Settings>} changes */
  const updateDraft = (changes) => {
    Object.assign(draft, changes);
    renderDraft();
    onChange();
  };
  const zoneEditor = createZoneEditor(isZoneEditable, (corners) =>
    updateDraft({ zone: corners.length ? corners : null }),
  );
  const zoneButton = createButton("", () => updateDraft({ zone: draft.zone ? null : NEW_ZONE }));
  const zoneHint = createElement("p.soft");
  const ruler = createElement("div.ruler", createElement("span", "smallest"));
  const sizeWarning = createElement("p.note.warn");
  const preview = createCameraPreview(app, cameraIndex, signal, { drawsZone: false, getRotation: getPendingRotation });
  const picture = createElement("div.picture", preview, ruler, zoneEditor.element);
  const minEarInput = createElement("input", {
    type: "number",
    name: "min_ear",
    min: "0",
    max: String(MAX_EAR_PX),
    step: "any",
  });
  minEarInput.value = String(camera.min_ear ?? "");
  minEarInput.placeholder = "Automatic";
  minEarInput.oninput = () => updateDraft({ min_ear: minEarInput.value ? minEarInput.valueAsNumber : null });
  const options = Object.entries(ROTATION_LABELS).map(([value, label]) => createElement("option", { value }, label));
  const rotationSelect = createElement("select", { name: "rotate" }, options);
  rotationSelect.value = String(camera.rotate);
  rotationSelect.onchange = () => {
    const previousRotation = getPendingRotation();
    draft.rotate = Number(rotationSelect.value);
    const degrees = (getPendingRotation() - previousRotation + 360) % 360;
    updateDraft(isZoneEditable && draft.zone ? { zone: rotateCorners(draft.zone, degrees) } : {});
  };

  function renderDraft() {
    const size = app.cameras[cameraIndex].size ?? [preview.width, preview.height];
    const [width, height] = getPendingRotation() % 180 ? size.toReversed() : size;
    const minEarFraction = app.cameras[cameraIndex].size ? (draft.min_ear ?? 0) / height : 0;
    picture.style.setProperty("--aspect", String(width / height));
    ruler.style.height = `${100 * Math.min(1, minEarFraction)}%`;
    ruler.hidden = minEarFraction <= 0;
    sizeWarning.textContent = minEarFraction > 1 ? `The picture is only ${height} px tall, so no ear will count.` : "";
    zoneEditor.render(draft.zone ?? []);
    zoneButton.textContent = draft.zone ? "Use the whole picture" : "Draw a zone";
    zoneHint.textContent = draft.zone
      ? `Only ears in the zone count.${isZoneEditable ? " Drag a corner to move it, or a small dot to add one." : ""}`
      : "Ears count anywhere in the picture. A zone leaves out people who only pass by.";
  }

  app.subscribeToStatus(signal, renderDraft);
  return createElement(
    "section.card.stack",
    createElement("div.row.spread", createElement("h1", camera.name), createPlacementBadge(app, cameraIndex, signal)),
    picture,
    createPlacementHints(app, cameraIndex, signal),
    createSettingBox(camera, "zone", createElement("div.row.zone-controls", zoneHint, zoneButton)),
    createElement(
      "div.fields",
      createSettingBox(camera, "rotate", createField("Turn the picture", rotationSelect)),
      createSettingBox(camera, "min_ear", createField("Smallest ear", minEarInput, "Its height in px.")),
    ),
    sizeWarning,
  );
}

/**
 * Return the controls of one setting. If a run option fixes it, they are disabled and a note names the option.
 * @param {CameraSetup} camera
 * @param {SettingName} name
 * @param {Child} controls
 */
function createSettingBox(camera, name, controls) {
  const isFixed = camera.fixed.includes(name);
  return createElement(
    "fieldset.stack",
    { disabled: isFixed, name: `${name}-setting` },
    controls,
    isFixed &&
      createElement("p.note.fixed", "Fixed by ", createElement("code", name), " in the config file or start command."),
  );
}
