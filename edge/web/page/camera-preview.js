/** @import { App, CameraStatus } from "./types.js" */
import { pollUntilAborted, sendRequest } from "./api.js";
import { createElement } from "./dom.js";

const FRAME_INTERVAL_MS = 110;
const FRAME_TIMEOUT_MS = 5000;
// The long side of the requested frames, for a canvas up to SMALL_CANVAS_PX wide and for a wider one.
const SMALL_FRAME_PX = 640;
const LARGE_FRAME_PX = 800;
const SMALL_CANVAS_PX = 500;

/**
 * Return a canvas that shows a camera's frames and zone until `signal` aborts. It requests none while off screen.
 * @param {App} app
 * @param {number} cameraIndex
 * @param {AbortSignal} signal
 * @param {{drawsZone?: boolean, getRotation?: () => number}} [options] The rotation is clockwise, in degrees.
 */
export function createCameraPreview(app, cameraIndex, signal, { drawsZone = true, getRotation = () => 0 } = {}) {
  const canvas = createElement("canvas", { width: 640, height: 360, role: "img", ariaLabel: "Live picture" });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const clearCanvas = () => context.clearRect(0, 0, canvas.width, canvas.height);

  async function drawFrame() {
    if (!app.cameras.at(cameraIndex)?.up) return clearCanvas();
    const { top, bottom } = canvas.getBoundingClientRect();
    if (bottom < 0 || top > innerHeight) return;
    const sizePx = canvas.clientWidth > SMALL_CANVAS_PX ? LARGE_FRAME_PX : SMALL_FRAME_PX;
    const path = `frame.jpg?camera=${cameraIndex}&size=${sizePx}`;
    const response = await sendRequest("GET", path, { timeoutMs: FRAME_TIMEOUT_MS });
    const bitmap = await createImageBitmap(await response.blob());
    const degrees = getRotation();
    [canvas.width, canvas.height] = degrees % 180 ? [bitmap.height, bitmap.width] : [bitmap.width, bitmap.height];
    context.setTransform(new DOMMatrix().translate(canvas.width / 2, canvas.height / 2).rotate(degrees));
    context.drawImage(bitmap, -bitmap.width / 2, -bitmap.height / 2);
    context.resetTransform();
    bitmap.close();
    if (drawsZone) drawZone(context, app.cameras.at(cameraIndex)?.zone ?? []);
  }

  pollUntilAborted(signal, FRAME_INTERVAL_MS, drawFrame, clearCanvas);
  return canvas;
}

/**
 * Outline the polygon `corners`, and dim everything outside it.
 * @param {CanvasRenderingContext2D} context
 * @param {CameraStatus["zone"]} corners
 */
function drawZone(context, corners) {
  if (!corners.length) return;
  const { width, height } = context.canvas;
  const zone = new Path2D();
  for (const [x, y] of corners) zone.lineTo(x * width, y * height);
  zone.closePath();
  const outside = new Path2D(zone);
  outside.rect(0, 0, width, height);
  context.fillStyle = "#0008";
  context.strokeStyle = "#5fd0c2";
  context.lineWidth = 3;
  context.fill(outside, "evenodd");
  context.stroke(zone);
}
