/** @import { AccessRule } from "./types.js" */
import { createButton, createCheckboxField, createElement, createField, setChildren } from "./dom.js";
import { capitalizeText } from "./messages.js";

const DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
const ALL_DAY_HOURS = "00:00-24:00";
/** @type {AccessRule} */
const NEW_RULE = { groups: null, days: DAYS.slice(0, 5), hours: "07:00-19:00" };

/**
 * Return a sentence on the first incomplete rule, or undefined.
 * @param {AccessRule[] | null} rules
 */
export function findRuleError(rules) {
  for (const [index, { groups, days, hours }] of (rules ?? []).entries()) {
    const [start, end] = hours.split("-");
    if (groups?.length === 0) return `Rule ${index + 1}: choose who it is for.`;
    if (!days.length) return `Rule ${index + 1}: choose at least one day.`;
    if (!start || !end || start === end) return `Rule ${index + 1}: give two different times, or choose “All day”.`;
  }
}

/**
 * Return the controls for a door's access rules. Null rules admit everyone who is enrolled.
 * @param {AccessRule[] | null} initialRules
 * @param {string[]} groupNames The groups that have members.
 * @param {(rules: AccessRule[] | null) => void} onChange
 */
export function createRulesEditor(initialRules, groupNames, onChange) {
  const rules = structuredClone(initialRules ?? [NEW_RULE]);
  const [everyoneInput, byRulesInput] = [!initialRules, Boolean(initialRules)].map((checked) =>
    createElement("input", { type: "radio", name: "access", checked, onchange: renderRules }),
  );
  const list = createElement("div.stack");
  const reportChange = () => onChange(byRulesInput.checked ? structuredClone(rules) : null);

  function renderRules() {
    const cards = rules.map((rule, index) =>
      createRuleCard(rule, index, groupNames, reportChange, () => {
        rules.splice(index, 1);
        renderRules();
      }),
    );
    const addButton = createButton("Add a rule", () => {
      rules.push(structuredClone(NEW_RULE));
      renderRules();
    });
    list.hidden = !byRulesInput.checked;
    setChildren(
      list,
      rules.length ? cards : createElement("p.note.warn", "With no rule, nobody may enter."),
      addButton,
    );
    reportChange();
  }

  renderRules();
  return [
    createCheckboxField(everyoneInput, "Everyone who is enrolled, at any time"),
    createCheckboxField(byRulesInput, "Only those whom a rule allows"),
    list,
  ];
}

/**
 * Return the controls that edit `rule` in place.
 * @param {AccessRule} rule
 * @param {number} index
 * @param {string[]} groupNames
 * @param {() => void} onChange
 * @param {() => void} onRemove
 */
function createRuleCard(rule, index, groupNames, onChange, onRemove) {
  const groups = [...new Set([...groupNames, ...(rule.groups ?? [])])].sort();
  const everyoneInput = createCheckbox("everyone", !rule.groups);
  const groupInputs = groups.map((group) => createCheckbox("group", Boolean(rule.groups?.includes(group)), group));
  const dayInputs = DAYS.map((day) => createCheckbox("day", rule.days.includes(day), day));
  const allDayInput = createCheckbox("all-day", rule.hours === ALL_DAY_HOURS);
  const [startInput, endInput] = (allDayInput.checked ? NEW_RULE : rule).hours
    .split("-")
    .map((time, side) =>
      createElement("input", { type: "time", name: side ? "end" : "start", value: time.replace("24:", "00:") }),
    );
  const timeFields = createElement("div.fields", createField("From", startInput), createField("Until", endInput));
  const overnightNote = createElement("p.soft");

  function renderHours() {
    timeFields.hidden = allDayInput.checked;
    const isOvernight = !allDayInput.checked && endInput.value > "00:00" && endInput.value < startInput.value;
    overnightNote.textContent = isOvernight ? "It starts on the chosen days, and ends on the next day." : "";
  }

  /** @param {Event} event */
  function updateRule({ target }) {
    if (target === everyoneInput) for (const input of groupInputs) input.checked = false;
    if (listCheckedValues(groupInputs).length) everyoneInput.checked = false;
    rule.groups = everyoneInput.checked ? null : listCheckedValues(groupInputs);
    rule.days = listCheckedValues(dayInputs);
    rule.hours = allDayInput.checked
      ? ALL_DAY_HOURS
      : `${startInput.value}-${endInput.value.replace("00:00", "24:00")}`;
    renderHours();
    onChange();
  }

  renderHours();
  return createElement(
    "div.stack.rule",
    { oninput: updateRule },
    createElement("div.row.spread", createElement("h3", `Rule ${index + 1}`), createButton("Remove", onRemove)),
    createElement(
      "div.chips",
      { role: "group", ariaLabel: "Who" },
      createChip(everyoneInput, "Everyone"),
      groupInputs.map((input) =>
        createChip(input, groupNames.includes(input.value) ? input.value : `${input.value} (empty)`),
      ),
    ),
    !groups.length && createElement("p.soft", "To allow only some people, first give them a group under People."),
    createElement(
      "div.chips.days",
      { role: "group", ariaLabel: "Days" },
      dayInputs.map((input) => createChip(input, capitalizeText(input.value))),
    ),
    createCheckboxField(allDayInput, "All day"),
    timeFields,
    overnightNote,
  );
}

/**
 * @param {string} name
 * @param {boolean} checked
 */
function createCheckbox(name, checked, value = name) {
  return createElement("input", { type: "checkbox", name, checked, value });
}

/**
 * @param {HTMLInputElement} input
 * @param {string} label
 */
function createChip(input, label) {
  return createElement("label", input, createElement("span", label));
}

/** @param {HTMLInputElement[]} inputs */
function listCheckedValues(inputs) {
  return inputs.filter((input) => input.checked).map((input) => input.value);
}
