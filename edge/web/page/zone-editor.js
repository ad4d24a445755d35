/** @import { Point } from "./types.js" */
import { createElement, setChildren } from "./dom.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const MAX_CORNER_COUNT = 100;
const MIN_DRAG_FRACTION = 0.03; // of the picture's width and height; a shorter drag draws no zone
const KEY_STEP_FRACTION = 0.01;
/** @type {Record<string, Point | undefined>} */
const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

/**
 * @param {Point} corner
 * @param {Point} oppositeCorner
 * @returns {Point[]}
 */
export function createRectangle([x0, y0], [x1, y1]) {
  return [
    [x0, y0],
    [x1, y0],
    [x1, y1],
    [x0, y1],
  ];
}

/**
 * Return `corners` in a frame that is rotated clockwise by `degrees`, a multiple of 90 from 0.
 * @param {Point[]} corners
 * @param {number} degrees
 * @returns {Point[]}
 */
export function rotateCorners(corners, degrees) {
  if (!degrees) return corners;
  return rotateCorners(
    corners.map(([x, y]) => clampPoint([1 - y, x])),
    degrees - 90,
  );
}

/**
 * @param {Point} point
 * @returns {Point}
 */
function clampPoint(point) {
  const [x, y] = point.map((fraction) => Math.round(1000 * Math.min(1, Math.max(0, fraction))) / 1000);
  return [x, y];
}

/**
 * Return an overlay for a picture, in which a polygon is drawn and reshaped. Its corners are in fractions of the
 * picture. `onChange` receives each new polygon; the caller passes it to `render`.
 * @param {boolean} isEditable
 * @param {(corners: Point[]) => void} onChange
 */
export function createZoneEditor(isEditable, onChange) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const [shade, outline] = [0, 1].map(() => svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path")));
  svg.setAttribute("viewBox", "0 0 1 1");
  svg.setAttribute("preserveAspectRatio", "none");
  const handleBox = createElement("div");
  const element = createElement(`div.zone.${isEditable ? "editable" : ""}`, svg, handleBox);
  /** @type {Point[]} */
  let corners = [];
  /** @type {HTMLElement[]} One for each corner, followed by one for the middle of each edge. */
  let handles = [];
  /** @type {{move: (point: Point) => void, initialCorners: Point[]} | null} */
  let drag = null;

  /**
   * @param {PointerEvent} event
   * @returns {Point}
   */
  function getPoint({ clientX, clientY }) {
    const { left, top, width, height } = element.getBoundingClientRect();
    return clampPoint([(clientX - left) / width, (clientY - top) / height]);
  }

  /**
   * @param {number} index
   * @returns {Point}
   */
  function getMidpoint(index) {
    const [start, end] = [corners[index], corners[(index + 1) % corners.length]];
    return clampPoint([(start[0] + end[0]) / 2, (start[1] + end[1]) / 2]);
  }

  /**
   * Return the function that a drag from the target of `event` calls with each position.
   * @param {PointerEvent} event
   * @returns {(point: Point) => void}
   */
  function beginDrag(event) {
    const [index, initial, start] = [
      handles.indexOf(/** @type {HTMLElement} */ (event.target)),
      corners,
      getPoint(event),
    ];
    if (index >= initial.length) return (point) => onChange(initial.toSpliced(index - initial.length + 1, 0, point));
    if (index >= 0) return (point) => onChange(initial.with(index, point));
    return (point) => {
      const isLongEnough = point.every((fraction, axis) => Math.abs(fraction - start[axis]) > MIN_DRAG_FRACTION);
      onChange(isLongEnough ? createRectangle(start, point) : initial);
    };
  }

  /** @param {number} index */
  function createCornerHandle(index) {
    /** @param {KeyboardEvent} event */
    const onkeydown = (event) => {
      const [direction, [x, y]] = [KEY_DIRECTIONS[event.key], corners[index]];
      if (!direction) return;
      event.preventDefault();
      onChange(
        corners.with(index, clampPoint([x + direction[0] * KEY_STEP_FRACTION, y + direction[1] * KEY_STEP_FRACTION])),
      );
    };
    return createElement("button.corner", { type: "button", ariaLabel: `Corner ${index + 1} of the zone`, onkeydown });
  }

  /** @param {Point[]} newCorners */
  function render(newCorners) {
    if (isEditable && newCorners.length !== corners.length) {
      const midpointHandles =
        newCorners.length < MAX_CORNER_COUNT ? newCorners.map(() => createElement("span.midpoint")) : [];
      handles = [...newCorners.map((_, index) => createCornerHandle(index)), ...midpointHandles];
      setChildren(handleBox, handles);
    }
    corners = newCorners;
    const path = corners.length ? `M${corners.join("L")}Z` : "";
    outline.setAttribute("d", path);
    shade.setAttribute("d", path && `M0,0H1V1H0Z${path}`);
    for (const [index, handle] of handles.entries()) {
      const [x, y] = corners[index] ?? getMidpoint(index - corners.length);
      Object.assign(handle.style, { left: `${100 * x}%`, top: `${100 * y}%` });
    }
  }

  if (isEditable) {
    element.onpointerdown = (event) => {
      if (event.button || !event.isPrimary) return;
      drag = { move: beginDrag(event), initialCorners: corners };
      element.setPointerCapture(event.pointerId);
    };
    element.onpointermove = (event) => event.isPrimary && drag?.move(getPoint(event));
    element.onpointerup = () => {
      drag = null;
    };
    // The browser cancels a touch that it takes for scrolling.
    element.onpointercancel = () => {
      if (drag) onChange(drag.initialCorners);
      drag = null;
    };
  }
  return { element, render };
}
