/** @import { ScreenRenderer } from "./types.js" */
import { callApi, fetchJson, pollUntilAborted } from "./api.js";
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
import { formatAge } from "./time.js";

/**
 * @typedef {object} Door
 * @property {string} id
 * @property {string} name
 * @property {boolean} online
 * @property {"up_to_date" | "behind" | "unknown"} status
 * @property {"complete" | "pending" | "failing" | "not_recorded" | "unknown"} events
 * @property {number} people
 * @property {number} offer_count
 * @property {number | null} offline_seconds
 * @property {string | null} error
 */

/**
 * @typedef {object} Offer
 * @property {string} person_id
 * @property {string} name
 * @property {boolean} is_new
 * @property {number} photos
 * @property {string[]} groups
 * @property {string[]} cards
 * @property {string | null} until
 */

/** @typedef {{doors: Door[], error: string | null}} Fleet */
/** @typedef {Door & {age: string}} DoorRow */

const POLL_INTERVAL_MS = 1000;
const POLL_TIMEOUT_MS = 4000;
/** @type {Partial<Record<Door["events"], string>>} */
const EVENT_MESSAGES = {
  pending: "Its latest visits are on their way here.",
  failing: "Its visits are not reaching this page. The log says why.",
  not_recorded: "Its visits are not recorded here.",
};

/** @type {ScreenRenderer} */
export const renderDoorsScreen = (_app, signal, doorId) => (doorId ? renderOffers(doorId) : renderDoorList(signal));

/** @param {AbortSignal} signal */
function renderDoorList(signal) {
  const list = createElement("ul.list");
  const fleetNote = createErrorNote();
  const errorNote = createErrorNote();
  const emptyNote = createElement("p.soft");
  const renderFleet = memoizeRender((/** @type {{doors: DoorRow[], error: string}} */ { doors, error }) => {
    fleetNote.textContent = error;
    emptyNote.textContent = doors.length || error ? "" : "No door follows this gallery yet.";
    setChildren(list, ...doors.map((door) => createDoorRow(door, errorNote)));
  });
  const refreshFleet = async () => {
    /** @type {Fleet} */
    const { doors, error } = await fetchJson("api/fleet", { timeoutMs: POLL_TIMEOUT_MS });
    renderFleet({
      doors: doors.map((door) => ({ ...door, offline_seconds: null, age: formatAge(door.offline_seconds ?? 0) })),
      error: error ? `Changes are not reaching the doors: ${error}.` : "",
    });
  };
  pollUntilAborted(signal, POLL_INTERVAL_MS, refreshFleet, (error) =>
    renderFleet({ doors: [], error: `The state of the doors is not known. ${getErrorMessage(error)}` }),
  );
  return createElement("div.card.stack.narrow", createElement("h1", "Doors"), fleetNote, errorNote, emptyNote, list);
}

/** @param {Door} door */
function createStatusPill(door) {
  if (door.status === "up_to_date") return createElement("span.pill.good", "Up to date");
  if (door.status === "behind") return createElement("span.pill.bad", door.online ? "Behind" : "May be behind");
  return door.error ? createElement("span.pill.bad", "Problem") : createElement("span.pill.warn", "Not known");
}

/**
 * @param {DoorRow} door
 * @param {HTMLElement} errorNote
 */
function createDoorRow(door, errorNote) {
  const forgetDoor = createHandler(errorNote, async () => {
    const warning = "It keeps the people that it has, and is listed again if it connects.";
    if (await requestConfirmation(`Forget ${door.name}?`, "Forget", createElement("p", warning))) {
      await callApi("DELETE", `fleet/doors/${door.id}`);
    }
  });
  const summary = door.online
    ? `Connected · ${door.people} enrolled`
    : `No contact · last report ${door.age} · ${door.people} enrolled`;
  const offerText = `${door.offer_count === 1 ? "1 person differs" : `${door.offer_count} people differ`} at this door.`;
  return createElement(
    "li.item",
    createElement(
      "div.stack",
      createElement(
        "div",
        createElement("div.row.spread", createElement("strong", door.name), createStatusPill(door)),
        createElement("p.soft", summary),
        createElement("p.soft", EVENT_MESSAGES[door.events]),
      ),
      !door.online &&
        door.status === "behind" &&
        createElement("p", "It has not confirmed the latest changes, so it may still let in someone who was erased."),
      door.error && createElement("p.note.bad", `It reports: ${door.error}.`),
      (door.offer_count > 0 || !door.online) &&
        createElement(
          "div.row",
          door.offer_count > 0 && createElement("span", offerText),
          door.online
            ? createElement("a.button", { href: `#doors/${door.id}` }, "Review")
            : createButton("Forget", forgetDoor),
        ),
    ),
  );
}

/** @param {string} doorId */
async function renderOffers(doorId) {
  const path = `fleet/doors/${encodeURIComponent(doorId)}/offers`;
  /** @type {[Fleet, Offer[]]} */
  let [{ doors }, offers] = await Promise.all([callApi("GET", "fleet"), callApi("GET", path)]);
  const list = createElement("ul.list");
  const errorNote = createErrorNote();
  const allButtons = createElement("div.row");

  /**
   * @param {string} label
   * @param {"accept" | "reject"} decision
   * @param {Offer[]} selection
   */
  const createDecisionButton = (label, decision, selection) => {
    const decide = async () => {
      const subject = selection.length === 1 ? selection[0].name : `${selection.length} people`;
      const warning = "Whoever is only at a door is erased, with their visits. This cannot be undone.";
      const isConfirmed =
        decision === "accept" ||
        (await requestConfirmation(`Reject ${subject}?`, "Reject", createElement("p", warning)));
      if (!isConfirmed) return;
      await callApi("POST", `${path}/${decision}`, { person_ids: selection.map((offer) => offer.person_id) });
      offers = offers.filter((offer) => !selection.includes(offer));
      renderList();
    };
    return createButton(label, createHandler(errorNote, decide), decision === "reject" ? "danger" : "");
  };

  function renderList() {
    const rows = offers.map((offer) =>
      createOfferRow(offer, [
        createDecisionButton("Accept", "accept", [offer]),
        createDecisionButton("Reject", "reject", [offer]),
      ]),
    );
    setChildren(list, rows.length ? rows : createElement("li.soft", "Nobody is left to review."));
    setChildren(
      allButtons,
      offers.length > 1 && [
        createDecisionButton(`Accept all ${offers.length}`, "accept", offers),
        createDecisionButton(`Reject all ${offers.length}`, "reject", offers),
      ],
    );
  }

  renderList();
  return createElement(
    "div.card.stack.narrow",
    createElement("a", { href: "#doors" }, "All doors"),
    createElement("h1", `People at ${doors.find((door) => door.id === doorId)?.name ?? "this door"}`),
    createElement("p", "These apply at this door only. Whatever you accept applies at every door."),
    errorNote,
    allButtons,
    list,
  );
}

/**
 * @param {Offer} offer
 * @param {HTMLElement[]} buttons
 */
function createOfferRow(offer, buttons) {
  const facts = [
    offer.photos === 1 ? "1 view" : `${offer.photos} views`,
    offer.groups.length ? `groups: ${offer.groups.join(", ")}` : "no groups",
    offer.cards.length > 0 && `cards: ${offer.cards.join(", ")}`,
    offer.until && `until ${offer.until}`,
  ];
  const kind = offer.is_new ? "Only at this door" : "Has more views or less access at this door";
  return createElement(
    "li.item",
    createElement(
      "div.row.spread",
      createElement(
        "div",
        createElement("strong", offer.name),
        createElement("p.soft", [kind, ...facts.filter(Boolean)].join(" · ")),
      ),
      createElement("div.row", buttons),
    ),
  );
}
