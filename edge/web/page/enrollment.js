/** @import { EnrollmentResult, EnrollmentSession, Person } from "./people-api.js" */
/** @import { App, ScreenRenderer } from "./types.js" */
import { createAngleChart } from "./angle-guide.js";
import { callApi } from "./api.js";
import { createCheckboxField, createElement, createErrorNote, createField, createHandler, setChildren } from "./dom.js";
import { formatSampleCount, MAX_DATE, parseList, STRENGTH_MESSAGES } from "./messages.js";
import { getPersonPath, hasStatus } from "./people-api.js";
import { describeGroups } from "./person-form.js";
import { createCaptureStep } from "./sample-capture.js";

/**
 * The three steps of enrollment: consent, sample capture and summary. `personId` adds samples to that person.
 * @type {ScreenRenderer}
 */
export const renderEnrollmentScreen = async (app, signal, personId) => {
  /** @type {Person | null} */
  const person = personId ? await callApi("GET", getPersonPath(personId)) : null;
  const container = createElement("div");
  const isNew = !person;

  /** @param {HTMLElement} step */
  function showStep(step) {
    if (signal.aborted) return;
    setChildren(container, step);
    scrollTo(0, 0);
  }

  /** @param {EnrollmentResult} result */
  const onStored = (result) => showStep(createSummaryCard(result, isNew));
  /** @param {EnrollmentSession} session */
  const showCapture = (session) => showStep(createCaptureStep(app, signal, session, { isNew, onStored }));
  setChildren(container, createConsentForm(app, signal, person, showCapture));
  return container;
};

/**
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {Person | null} person Null for a new person.
 * @param {(session: EnrollmentSession) => void} onSessionStarted
 */
function createConsentForm(app, signal, person, onSessionStarted) {
  const nameInput = createElement("input", { name: "name", required: true, autocomplete: "off" });
  const groupsInput = createElement("input", { name: "groups", autocomplete: "off" });
  const untilInput = createElement("input", { name: "until", type: "date", max: MAX_DATE });
  const groupsField = createField("Groups (optional)", groupsInput);
  const errorNote = createErrorNote();

  function buildRequest() {
    const consent = `Confirmed on the page on ${app.today}`;
    if (person) return { person_id: person.person_id, consent: person.consent ? "" : consent };
    const groups = parseList(groupsInput.value);
    return { name: nameInput.value, new: true, consent, groups, until: untilInput.value || null };
  }

  const onsubmit = createHandler(errorNote, async () => {
    try {
      onSessionStarted(await callApi("POST", "enrolments", buildRequest()));
    } catch (error) {
      if (!hasStatus(error, 409) || person) throw error;
      throw new Error(`${error.message} Add views from their page under People, or use another name.`);
    }
  });
  const form = createElement(
    "form.card.stack.narrow",
    { onsubmit },
    createElement("h1", person ? `Add views of ${person.name}` : "Enrol a person"),
    !person && [createField("Name", nameInput), groupsField, createField("Last day of entry (optional)", untilInput)],
    createCheckboxField(
      createElement("input", { type: "checkbox", name: "consent", required: true }),
      "This person agrees that small pictures of their ears are stored, to recognize them. They can ask to be erased at any time.",
    ),
    errorNote,
    createElement("button.primary", "Continue"),
  );
  if (!person) describeGroups(groupsField.appendChild(createElement("span.soft")));
  app.guardUnsavedChanges(signal, () => {
    const hasInput = [nameInput, groupsInput, untilInput].some(({ value }) => value);
    return form.isConnected && hasInput && "This person is not enrolled yet.";
  });
  return form;
}

/**
 * @param {EnrollmentResult} result
 * @param {boolean} isNew
 */
function createSummaryCard(result, isNew) {
  const { name, person_id: personId, added, resembles, missing_angles: missingAngles } = result;
  const [, severity, hint] = STRENGTH_MESSAGES[result.strength];
  return createElement(
    "div.card.stack.narrow",
    createElement("h1", isNew ? `${name} is enrolled` : name),
    createElement("p.note.good", `${formatSampleCount(added)} saved.`),
    resembles.length > 0 &&
      createElement(
        "p.note.warn",
        `Their ear also matches ${resembles.join(", ")}. If that is the same person, erase one of the names.`,
      ),
    createElement(`p.note.${severity}`, hint),
    missingAngles && createAngleChart(missingAngles),
    createElement(
      "div.row",
      createElement("a.button.primary", { href: `#people/${personId}` }, "See their views"),
      // The timestamp makes the fragment differ from the current one, so that `hashchange` fires.
      createElement("a.button", { href: `#enrol?${Date.now()}` }, "Enrol someone else"),
    ),
  );
}
