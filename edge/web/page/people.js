/** @import { PersonSummary } from "./people-api.js" */
/** @import { App, ScreenRenderer } from "./types.js" */
import { createButton, createElement, createErrorNote, getErrorMessage, memoizeRender, setChildren } from "./dom.js";
import { FOLLOWER_MESSAGE, formatDate, formatSampleCount } from "./messages.js";
import { watchResource } from "./people-api.js";
import { createPersonScreen, createStatusPills } from "./person.js";

/** @typedef {"all" | "weak" | "expired"} Filter */

/**
 * @typedef {object} SearchResult
 * @property {number} enrolled
 * @property {string | null} today Null if the device's clock is not set.
 * @property {Record<Filter, number>} counts The number of matches under each filter.
 * @property {PersonSummary[]} people
 */

const PAGE_SIZE = 50;
const MAX_QUERY_LENGTH = 200;
const SEARCH_DELAY_MS = 120;
const POLL_INTERVAL_MS = 5000;
/** @type {[Filter, label: string, emptyMessage: string][]} */
const FILTERS = [
  ["all", "All", ""],
  ["weak", "Weak", "Nobody's views are weak."],
  ["expired", "Expired", "Nobody's last day has passed."],
];

const createSearchState = () => ({ query: "", filter: /** @type {Filter} */ ("all"), limit: PAGE_SIZE });
let search = createSearchState();
/**
 * The person whose screen was the last one shown. On the way back, the list keeps its search and shows their row.
 * @type {string | undefined}
 */
let openedPersonId;

/** @type {ScreenRenderer} */
export const renderPeopleScreen = (app, signal, personId) => {
  const returnPersonId = openedPersonId;
  openedPersonId = personId;
  if (personId) return createPersonScreen(app, signal, personId);
  if (!returnPersonId) search = createSearchState();
  return createPeopleList(app, signal, returnPersonId);
};

/**
 * @param {App} app
 * @param {AbortSignal} signal
 * @param {string | undefined} returnPersonId
 */
function createPeopleList(app, signal, returnPersonId) {
  const errorNote = createErrorNote();
  const countNote = createElement("p.soft", { role: "status" }, "Loading…");
  const results = createElement("div.stack");
  /** @type {number | undefined} */
  let searchTimer;
  const searchInput = createElement("input", {
    type: "search",
    value: search.query,
    maxLength: MAX_QUERY_LENGTH,
    placeholder: "Search names, groups and cards",
    ariaLabel: "Search",
    spellcheck: false,
    oninput() {
      clearTimeout(searchTimer);
      searchTimer = setTimeout(() => changeSearch({ query: searchInput.value, limit: PAGE_SIZE }), SEARCH_DELAY_MS);
    },
  });
  const filterButtons = FILTERS.map(([filter, label]) =>
    createButton(label, () => changeSearch({ filter, limit: PAGE_SIZE })),
  );

  /** @param {Partial<typeof search>} changes */
  function changeSearch(changes) {
    Object.assign(search, changes);
    watcher.refresh();
  }

  /** @type {(data: [SearchResult | null, typeof search]) => void} */
  const renderIfChanged = memoizeRender(([result]) => {
    for (const [index, [filter, label]] of FILTERS.entries()) {
      const isCountKnown = result && (filter !== "expired" || result.today);
      filterButtons[index].ariaPressed = String(filter === search.filter);
      setChildren(
        filterButtons[index],
        label,
        isCountKnown && createElement("span", formatCount(result.counts[filter])),
      );
    }
    countNote.textContent = result ? describeResult(result) : "";
    if (!result) return setChildren(results);
    const showMore = () => changeSearch({ limit: search.limit + PAGE_SIZE });
    setChildren(
      results,
      createElement("ul.list", result.people.map(createPersonRow)),
      result.people.length < result.counts[search.filter] && createButton("Show more", showMore),
    );
    const returnIndex = result.people.findIndex((person) => person.person_id === returnPersonId);
    results.querySelectorAll("li")[returnIndex]?.scrollIntoView({ block: "center" });
    returnPersonId = undefined;
  });

  const watcher = watchResource(
    signal,
    POLL_INTERVAL_MS,
    () => `search/people?${new URLSearchParams({ q: search.query, filter: search.filter, limit: `${search.limit}` })}`,
    (/** @type {SearchResult} */ result) => {
      errorNote.textContent = "";
      renderIfChanged([result, search]);
    },
    (error) => {
      errorNote.textContent = `The list could not be read. ${getErrorMessage(error)}`;
      renderIfChanged([null, search]);
    },
  );
  return createElement(
    "div.card.stack.narrow.people",
    createElement(
      "div.row.spread",
      createElement("h1", "People"),
      !app.isFollower && createElement("a.button.primary", { href: "#enrol" }, "Enrol a person"),
    ),
    app.isFollower && createElement("p.note", FOLLOWER_MESSAGE),
    searchInput,
    createElement("div.people-filters", { role: "group", ariaLabel: "Show" }, filterButtons),
    errorNote,
    countNote,
    results,
  );
}

/** @param {number} count */
function formatCount(count) {
  return count.toLocaleString();
}

/** @param {SearchResult} result */
function describeResult({ enrolled, today, counts }) {
  if (!enrolled) return "Nobody is enrolled yet.";
  if (search.filter === "expired" && !today)
    return "This device's clock is not set, so it cannot tell who has expired.";
  if (counts[search.filter]) return `${formatCount(counts[search.filter])} of ${formatCount(enrolled)}`;
  if (!search.query.trim()) return FILTERS.find(([filter]) => filter === search.filter)?.[2] ?? "";
  return counts.all ? `Nobody who matches is ${search.filter}.` : `Nobody matches “${search.query.trim()}”.`;
}

/** @param {PersonSummary} person */
function createPersonRow(person) {
  const facts = [formatSampleCount(person.usable), ...person.groups];
  if (person.until) facts.push(`until ${formatDate(person.until)}`);
  return createElement(
    "li",
    createElement(
      "a.item",
      { href: `#people/${person.person_id}` },
      createElement("div", createElement("strong", person.name), createElement("p.soft", facts.join(" · "))),
      createElement("span.pills", createStatusPills(person)),
    ),
  );
}
