/** @import { Person, PersonSummary, Sample } from "./people-api.js" */
/** @import { App } from "./types.js" */
import { createAngleChart } from "./angle-guide.js";
import { callApi } from "./api.js";
import {
  createButton,
  createElement,
  createErrorNote,
  createHandler,
  getErrorMessage,
  memoizeRender,
  requestConfirmation,
  setChildren,
} from "./dom.js";
import { capitalizeText, formatDate, formatSampleCount, STRENGTH_MESSAGES } from "./messages.js";
import { createChildController, createThumbnail, getPersonPath, hasStatus, watchResource } from "./people-api.js";
import { createDetailsForm } from "./person-form.js";
import { getReasonMessage } from "./visit-messages.js";

const POLL_INTERVAL_MS = 5000;
const INITIAL_SAMPLE_COUNT = 12;

/**
 * Return one person's screen, which follows changes that are made elsewhere.
 * @param {App} app
 * @param {AbortSignal} screenSignal
 * @param {string} requestedId It may be that of someone who was merged into this person.
 */
export async function createPersonScreen(app, screenSignal, requestedId) {
  const errorNote = createErrorNote();
  const staleNote = createElement("p.note.warn", { role: "status" });
  const heading = createElement("div.stack");
  const samplesCard = createElement("section.card.stack");
  const content = createElement("div.stack");
  const backLink = createElement("a.back-link", { href: "#people" }, "← People");
  const screen = createElement("div.stack.person", backLink, errorNote, content);
  /** @type {Person} */
  let person;
  try {
    person = await callApi("GET", getPersonPath(requestedId));
  } catch (error) {
    errorNote.textContent = getErrorMessage(error);
    return screen;
  }
  const personId = person.person_id;
  const controller = createChildController(screenSignal); // aborted once this person no longer exists
  const { signal } = controller;
  const watcher = watchResource(signal, POLL_INTERVAL_MS, () => getPersonPath(personId), showPerson, showPollError);
  const form = createDetailsForm(app, signal, person, {
    saveChanges: (body) => watcher.sendChange("PATCH", getPersonPath(personId), body),
    onLoaded: showPerson,
  });
  let maxSampleCount = INITIAL_SAMPLE_COUNT;

  const renderHeadingIfChanged = memoizeRender(() =>
    setChildren(
      heading,
      createElement("div.row", createElement("h1", person.name), createStatusPills(person)),
      person.until && person.expired !== false && createExpiryNote(person.until, person.expired),
    ),
  );

  const renderSamplesIfChanged = memoizeRender(() => {
    const { views } = person;
    // A person whose samples all fail the quality limits may be matched through them.
    const isDegraded = person.usable > 0 && views.every(({ fault }) => fault);
    const [, severity, hint] = STRENGTH_MESSAGES[person.strength];
    const showAll = () => {
      maxSampleCount = Infinity;
      showPerson(person);
    };
    setChildren(
      samplesCard,
      createElement(
        "div.row.spread",
        createElement("h2", formatSampleCount(views.length)),
        !app.isFollower && createElement("a.button", { href: `#enrol/${personId}` }, "Add views"),
      ),
      createElement(`p.note.${severity}`, isDegraded ? "Their views are all unclear. Add clear ones." : hint),
      person.missing_angles && createAngleChart(person.missing_angles),
      views.some(({ side }) => !side) &&
        createElement("p.soft", "Older views do not record which ear they show, so they count for both."),
      createElement(
        "ul.views",
        views.slice(0, maxSampleCount).map((sample) => createSampleItem(sample, isDegraded)),
      ),
      views.length > maxSampleCount && createButton(`Show all ${views.length}`, showAll),
    );
  });

  /** @param {Person} latestPerson */
  function showPerson(latestPerson) {
    if (latestPerson.person_id !== personId) {
      const link = createElement("a", { href: `#people/${latestPerson.person_id}` }, latestPerson.name);
      return closeScreen(createElement("p.note", `${person.name} has been merged into `, link, "."));
    }
    person = latestPerson;
    staleNote.textContent = "";
    renderHeadingIfChanged([person.name, person.strength, person.until, person.expired]);
    renderSamplesIfChanged([person.views, person.strength, person.missing_angles, maxSampleCount]);
    form.applyStoredPerson(person);
  }

  /** @param {unknown} error */
  function showPollError(error) {
    if (hasStatus(error, 404)) closeScreen(createElement("p.note", "This person is no longer enrolled."));
    else staleNote.textContent = `This may be out of date. ${getErrorMessage(error)}`;
  }

  /** @param {HTMLElement} note */
  function closeScreen(note) {
    controller.abort();
    setChildren(content, note);
  }

  /**
   * @param {Sample} sample
   * @param {boolean} isDegraded
   */
  function createSampleItem(sample, isDegraded) {
    const path = getPersonPath(personId, `/views/${sample.view}`);
    const title = sample.side ? `${capitalizeText(sample.side)} ear` : "Ear";
    const removeSample = createHandler(errorNote, async () => {
      const message = createElement("p", "It is deleted, and their other views stay.");
      if (await requestConfirmation("Remove this view?", "Remove", createThumbnail(path, title), message)) {
        showPerson(await watcher.sendChange("DELETE", path));
      }
    });
    return createElement(
      "li",
      createThumbnail(path, title),
      createElement("strong", title),
      sample.added && createElement("span.soft", formatDate(sample.added)),
      sample.adapted && createElement("span.soft", "From a visit"),
      sample.fault &&
        createElement("span.soft", `${isDegraded ? "Unclear." : "Not used."} ${getReasonMessage(sample.fault)}`),
      !app.isFollower &&
        person.views.length > 1 &&
        createElement("button.remove", { type: "button", ariaLabel: "Remove this view", onclick: removeSample }, "×"),
    );
  }

  const erasePerson = createHandler(errorNote, async () => {
    const scope = app.status?.fleet ? " here, and at each door as soon as it is connected" : "";
    const message = `Their ear pictures, visits and attendance are deleted${scope}. This cannot be undone.`;
    if (await requestConfirmation(`Erase “${person.name}”?`, "Erase", createElement("p", message))) {
      await watcher.sendChange("DELETE", getPersonPath(personId));
      controller.abort();
      if (!screenSignal.aborted) location.replace("#people");
    }
  });
  const eraseCard = createElement(
    "section.card.row.spread",
    createElement("p.soft", "Delete everything about this person."),
    createButton("Erase", erasePerson, "danger"),
  );

  showPerson(person);
  const detailsColumn = createElement("div.stack", form.element, !app.isFollower && eraseCard);
  setChildren(content, heading, staleNote, createElement("div.columns", samplesCard, detailsColumn));
  return screen;
}

/** @param {PersonSummary} person */
export function createStatusPills({ expired, strength }) {
  const [label, severity] = STRENGTH_MESSAGES[strength];
  return [
    expired && createElement("span.pill.bad", "Expired"),
    expired === null && createElement("span.pill.warn", "Clock not set"),
    createElement(`span.pill.${severity}`, label),
  ];
}

/**
 * @param {string} until
 * @param {true | null} isExpired
 */
function createExpiryNote(until, isExpired) {
  return isExpired
    ? createElement("p.note.bad", `Their last day of entry was ${formatDate(until)}.`)
    : createElement(
        "p.note.warn",
        "This device's clock is not set, so it cannot tell whether their last day has passed.",
      );
}
