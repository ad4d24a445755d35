/** @typedef {Node | string | number | false | null | undefined | Child[]} Child Falsy values but 0 are omitted. */

/**
 * @template {string} Selector
 * @typedef {HTMLElementTagNameMap[
 *   (Selector extends `${infer Tag}.${string}` ? Tag : Selector) & keyof HTMLElementTagNameMap
 * ]} ElementOf
 */

/**
 * Create an element. Strings become text nodes and property values, never HTML, so user text needs no escaping.
 * @template {string} Selector
 * @param {Selector} selector A tag name with optional classes, such as "p.note.bad".
 * @param {Partial<ElementOf<Selector>> | Child} [propertiesOrChild] DOM properties if it is a plain object.
 * @param {...Child} children
 * @returns {ElementOf<Selector>}
 */
export function createElement(selector, propertiesOrChild, ...children) {
  const [tagName, ...classNames] = selector.split(".");
  const element = document.createElement(tagName);
  if (propertiesOrChild?.constructor === Object) Object.assign(element, propertiesOrChild);
  else children.unshift(/** @type {Child} */ (propertiesOrChild));
  element.classList.add(...classNames.filter(Boolean));
  setChildren(element, children);
  return /** @type {ElementOf<Selector>} */ (element);
}

/**
 * @param {Element} element
 * @param {...Child} children
 */
export function setChildren(element, ...children) {
  element.replaceChildren(...flattenChildren(children));
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function flattenChildren(child) {
  if (Array.isArray(child)) return child.flatMap(flattenChildren);
  if (typeof child === "number") return [String(child)];
  return child ? [child] : [];
}

/**
 * Return the first element that matches `selector`, or throw if there is none.
 * @param {string} selector
 */
export function getElement(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`No element matches ${selector}.`);
  return element;
}

/**
 * Return a function that calls `render` only if its argument has changed, so that polling does not discard
 * a text selection or a tap in progress.
 * @template Data
 * @param {(data: Data) => void} render
 * @returns {(data: Data) => void}
 */
export function memoizeRender(render) {
  /** @type {string | undefined} */
  let renderedJson;
  return (data) => {
    const json = JSON.stringify(data);
    if (json !== renderedJson) render(data);
    renderedJson = json;
  };
}

/**
 * @param {string} label
 * @param {HTMLElement} input
 * @param {string | null} [hint]
 */
export function createField(label, input, hint) {
  return createElement("label", label, input, hint && createElement("span.soft", hint));
}

/**
 * @param {HTMLInputElement} input
 * @param {string} label
 */
export function createCheckboxField(input, label) {
  return createElement("label.check", input, createElement("span", label));
}

/**
 * @param {string} label
 * @param {(event: Event) => void} onclick
 * @param {"" | "primary" | "danger"} [variant]
 */
export function createButton(label, onclick, variant = "") {
  return createElement(`button.${variant}`, { type: "button", onclick }, label);
}

export function createErrorNote() {
  return createElement("p.note.bad", { role: "alert" });
}

/** @param {unknown} error */
export function getErrorMessage(error) {
  return error instanceof Error ? error.message : String(error);
}

/**
 * Return an event handler that runs `task`, ignores events until it has finished, and shows its error in `errorNote`.
 * @param {HTMLElement} errorNote
 * @param {() => Promise<unknown>} task
 * @returns {(event: Event) => Promise<void>}
 */
export function createHandler(errorNote, task) {
  let isBusy = false;
  return async (event) => {
    event.preventDefault();
    if (isBusy) return;
    const control = /** @type {HTMLElement} */ (/** @type {SubmitEvent} */ (event).submitter ?? event.currentTarget);
    isBusy = true;
    errorNote.textContent = "";
    control.toggleAttribute("disabled", true);
    try {
      await task();
    } catch (error) {
      errorNote.textContent = getErrorMessage(error);
      errorNote.scrollIntoView({ block: "nearest" });
    } finally {
      isBusy = false;
      control.toggleAttribute("disabled", false);
    }
  };
}

/**
 * Show a modal dialog, and resolve to whether the user pressed the button with `confirmLabel`.
 * @param {string} title
 * @param {string} confirmLabel
 * @param {...Child} content
 * @returns {Promise<boolean>}
 */
export function requestConfirmation(title, confirmLabel, ...content) {
  const dialog = createElement("dialog.card");
  const cancelButton = createButton("Cancel", () => dialog.close());
  const confirmButton = createButton(confirmLabel, () => dialog.close("yes"), "danger");
  const buttons = createElement("div.row", cancelButton, confirmButton);
  setChildren(dialog, createElement("div.stack", createElement("h2", title), content, buttons));
  document.body.appendChild(dialog).showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
