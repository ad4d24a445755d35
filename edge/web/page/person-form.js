/** @import { Person } from "./people-api.js" */
/** @import { App } from "./types.js" */
import { callApi } from "./api.js";
import { createButton, createElement, createErrorNote, createField, createHandler, setChildren } from "./dom.js";
import { FOLLOWER_MESSAGE, formatDate, MAX_DATE, parseList } from "./messages.js";
import { getPersonPath, hasStatus } from "./people-api.js";

/** @typedef {"name" | "groups" | "cards" | "until" | "consent"} FieldName */
/** @typedef {Person[FieldName]} FieldValue */

const MAX_SUGGESTED_GROUPS = 8;

/** @param {FieldValue} value */
function formatValue(value) {
  return Array.isArray(value) ? value.join(", ") : (value ?? "");
}

/** One input, the stored value on which the user's edit is based, and the latest stored value. */
class DetailField {
  /**
   * @param {FieldName} name
   * @param {string} label
   * @param {Person} person
   * @param {Partial<HTMLInputElement>} [properties]
   */
  constructor(name, label, person, properties) {
    this.name = name;
    this.baseValue = person[name];
    this.storedValue = person[name];
    this.input = createElement("input", { name, value: formatValue(person[name]), autocomplete: "off", ...properties });
    this.hint = createElement("span.soft");
    this.conflictNote = createElement("p.note.warn.row.spread", { role: "status" });
    const labelElement = createField(label, this.input);
    labelElement.append(this.hint);
    this.element = createElement("div.detail", labelElement, this.conflictNote);
  }

  get isEdited() {
    return this.input.value !== formatValue(this.baseValue);
  }

  get hasConflict() {
    return formatValue(this.storedValue) !== formatValue(this.baseValue);
  }

  parseInput() {
    const { value } = this.input;
    return Array.isArray(this.baseValue) ? parseList(value, this.baseValue) : value || null;
  }

  /**
   * Show `value` unless the user has edited the input. In that case, tell them that it has changed.
   * @param {FieldValue} value
   */
  applyStoredValue(value) {
    const text = formatValue(value);
    const hasChanged = text !== formatValue(this.storedValue);
    this.storedValue = value;
    if (!this.isEdited || this.input.value === text) this.discardEdit();
    else if (hasChanged) {
      const shownText = text && (this.name === "until" ? formatDate(text) : `“${text}”`);
      setChildren(
        this.conflictNote,
        createElement(
          "span",
          shownText ? `Someone else has changed this to ${shownText}.` : "Someone else has cleared this.",
        ),
        createButton("Keep theirs", () => this.discardEdit()),
      );
    }
  }

  discardEdit() {
    const text = formatValue(this.storedValue);
    if (this.input.value !== text) this.input.value = text; // an assignment would clear a half-typed date
    this.acceptBaseValue(this.storedValue);
  }

  /** @param {FieldValue} value */
  acceptBaseValue(value) {
    this.baseValue = value;
    this.storedValue = value;
    setChildren(this.conflictNote);
  }
}

/**
 * Return a form that sends only the edited fields, each with the value that it replaces as a precondition.
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {Person} person
 * @param {{saveChanges: (body: object) => Promise<Person>, onLoaded: (person: Person) => void}} callbacks
 */
export function createDetailsForm(app, signal, person, { saveChanges, onLoaded }) {
  const errorNote = createErrorNote();
  const savedNote = createElement("span.soft", { role: "status" });
  const fields = [
    new DetailField("name", "Name", person, { required: true }),
    new DetailField("groups", "Groups", person),
    new DetailField("cards", "Cards", person),
    new DetailField("until", "Last day of entry", person, { type: "date", max: MAX_DATE }),
    new DetailField("consent", "Consent", person),
  ];
  const [, groupsField, cardsField, untilField] = fields;
  cardsField.hint.textContent = "Card numbers, with commas between them.";
  untilField.hint.textContent = "Leave it empty for no end.";
  describeGroups(groupsField.hint);
  for (const { input } of fields) input.disabled = app.isFollower;

  async function saveEdits() {
    const edits = fields.filter((field) => field.isEdited).map((field) => ({ field, text: field.input.value }));
    savedNote.textContent = edits.length ? "" : "Nothing has changed.";
    if (!edits.length) return;
    const changes = Object.fromEntries(edits.map(({ field }) => [field.name, field.parseInput()]));
    const expected = Object.fromEntries(edits.map(({ field }) => [field.name, field.baseValue]));
    const savedPerson = await saveChanges({ ...changes, expected }).catch(explainConflict);
    for (const { field, text } of edits) {
      field.acceptBaseValue(savedPerson[field.name]);
      if (field.input.value === text) field.discardEdit(); // else the user has typed on meanwhile
    }
    onLoaded(savedPerson);
    if (!fields.some((field) => field.isEdited)) savedNote.textContent = "Saved.";
  }

  /**
   * Show the values that caused a conflict, so that the next Save may replace them.
   * @param {unknown} error
   * @returns {Promise<never>}
   */
  async function explainConflict(error) {
    if (!hasStatus(error, 409)) throw error;
    onLoaded(await callApi("GET", getPersonPath(person.person_id)));
    const conflictingFields = fields.filter((field) => field.hasConflict);
    if (!conflictingFields.length) throw error;
    for (const field of conflictingFields) field.baseValue = field.storedValue;
    throw new Error("Not saved, because of the change marked above. Press Save again to replace it with yours.");
  }

  app.guardUnsavedChanges(
    signal,
    () => fields.some((field) => field.isEdited) && "Your changes to this person's details are not saved.",
  );
  const enrolledText = person.enrolled ? `Enrolled on ${formatDate(person.enrolled)}. ` : "";
  const element = createElement(
    "form.card.stack",
    { onsubmit: createHandler(errorNote, saveEdits), oninput: () => setChildren(savedNote) },
    createElement("h2", "Details"),
    fields.map((field) => field.element),
    errorNote,
    app.isFollower
      ? createElement("p.note", FOLLOWER_MESSAGE)
      : createElement("div.row", createElement("button.primary", "Save"), savedNote),
    createElement("p.soft", `${enrolledText}ID ${person.person_id}`),
  );
  return {
    element,
    /** @param {Person} storedPerson */
    applyStoredPerson(storedPerson) {
      for (const field of fields) field.applyStoredValue(storedPerson[field.name]);
    },
  };
}

/**
 * Write the hint for a groups input, and add the largest groups once they have loaded.
 * @param {HTMLElement} hint
 */
export async function describeGroups(hint) {
  hint.textContent = "With commas between them.";
  /** @type {Record<string, number>} */
  const sizes = await callApi("GET", "groups").catch(() => ({})); // the hint is complete without them
  const groups = Object.keys(sizes).sort((first, second) => sizes[second] - sizes[first]);
  const ending = groups.length > MAX_SUGGESTED_GROUPS ? "…" : ".";
  if (groups.length) hint.append(` In use: ${groups.slice(0, MAX_SUGGESTED_GROUPS).join(", ")}${ending}`);
}
