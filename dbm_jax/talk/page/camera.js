// Opens the camera, streams greyscale frames to the server, and shows each frame's status.

import { getElement, setText } from "./dom.js";
import * as socket from "./socket.js";

const MAX_PIXEL_COUNT = 640 * 480;
const MIN_SIDE_PIXELS = 16;
const HEADER_BYTES = 12;
const MIN_FRAME_INTERVAL_MS = 25;
const MAX_CAPTURE_DELAY_MS = 1000; // A `captureTime` further from now uses another time origin.
const QUALITY_DEBOUNCE_MS = 600;
const RATE_CHECK_INTERVAL_MS = 3000;
const MIN_FPS = 10;
// Counts that pass the next rate check, for an interval that was not observed in full.
const PASSING_FRAME_COUNTS = { captured: 1, sent: Infinity };

const QUALITY_MESSAGES = {
  good: "The mouth is in clear view.",
  dark: "It is too dark. Put a light in front of the face.",
  bright: "It is too bright. Move out of direct light.",
  no_face: "No face in view. Turn to the camera, with the whole face in the picture.",
  far: "Too far away. Bring the camera closer.",
  edge: "The mouth is at the edge. Aim the camera at the face.",
  tilted: "The head is tilted. Turn the camera to match it.",
  turned: "Turn to face the camera.",
  no_mouth: "No mouth in view. Aim the camera at the lips, and check that they are in focus.",
  low_fps: "The picture is jerky. Add light, or close other programs.",
};
const ERROR_MESSAGES = {
  NotAllowedError:
    "The camera is blocked. Allow it with the icon beside the browser's address, and in the " +
    "computer's privacy settings. Then try again.",
  NotFoundError: "No camera was found. Plug one in.",
  NotReadableError: "The camera is busy. Close other programs that use it, then try again.",
  disconnected: "The camera was unplugged. Plug it in again, or choose another in Set up.",
  stalled: "The camera has stopped sending pictures. Check its cable and cover, then try again.",
};

const video = getElement("camera");
const context = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
let generation = 0; // Incremented by `close`, which invalidates any pending `open`.
let preferredLabel = "";
let errorName = "";
let lastSentTime = 0;
let frameCounts = { captured: 0, sent: 0 };
let isFpsLow = false;
let pendingQuality = { quality: "", startTime: 0 };

export const isWorking = () => Boolean(video.srcObject) && !errorName;
export const getLabel = () => video.srcObject?.getVideoTracks()[0]?.label ?? "";
const stopTracks = (stream) => stream?.getTracks().forEach((track) => track.stop());

export async function listDevices() {
  const devices = await navigator.mediaDevices.enumerateDevices();
  return devices.filter((device) => device.kind === "videoinput" && device.label);
}

const findDevice = async (label) => (await listDevices()).find((device) => device.label === label);

function requestStream(device) {
  const constraints = { width: 1280, height: 720, frameRate: 30, facingMode: "user" };
  if (device) constraints.deviceId = { exact: device.deviceId };
  return navigator.mediaDevices.getUserMedia({ video: constraints, audio: false });
}

/** Firefox and WebKit may hide labels until a camera is open, so `label` is looked up again then. */
async function openStream(label) {
  const stream = await requestStream(await findDevice(label));
  const device = stream.getVideoTracks()[0].label !== label && (await findDevice(label));
  if (!device) return stream;
  stopTracks(stream);
  return requestStream(device);
}

/** Opens the camera with this `label`, or the default camera if there is none. */
export async function open(label = preferredLabel) {
  close();
  const openGeneration = generation;
  preferredLabel = label;
  try {
    const stream = await openStream(label);
    if (openGeneration !== generation) return stopTracks(stream);
    stream.getVideoTracks()[0].onended = () => setError("disconnected");
    video.srcObject = stream;
    await video.play();
    frameCounts = { ...PASSING_FRAME_COUNTS };
    clearError();
  } catch (error) {
    if (openGeneration === generation) setError(error.name);
  }
  document.dispatchEvent(new Event("camerachange"));
}

export function close() {
  generation += 1;
  stopTracks(video.srcObject);
  video.srcObject = null;
}

function showStatus(text, isGood = false) {
  setText(getElement("camera-status"), text);
  getElement("camera-status").classList.toggle("good", isGood);
}

function setError(name) {
  errorName = name;
  showStatus(ERROR_MESSAGES[name] ?? "The camera could not be started. Unplug it, plug it in, and try again.");
  getElement("retry-camera").hidden = false;
  getElement("mouth-box").setAttribute("points", "");
  document.dispatchEvent(new Event("cameraerror"));
}

function clearError() {
  errorName = "";
  showStatus("Looking for the face…");
  getElement("retry-camera").hidden = true;
}

/** Serializes the current frame as its time in seconds, width, height and 8-bit luma samples. */
function encodeFrame(timeMs) {
  const scale = Math.min(Math.sqrt(MAX_PIXEL_COUNT / (video.videoWidth * video.videoHeight)), 1);
  const [width, height] = [video.videoWidth, video.videoHeight].map((side) => 2 * Math.floor((side * scale) / 2));
  if (context.canvas.width !== width || context.canvas.height !== height) {
    Object.assign(context.canvas, { width, height });
  }
  context.drawImage(video, 0, 0, width, height);
  const rgba = context.getImageData(0, 0, width, height).data;
  const bytes = new Uint8Array(HEADER_BYTES + width * height);
  const header = new DataView(bytes.buffer);
  header.setFloat64(0, timeMs / 1000, true);
  header.setUint16(8, width, true);
  header.setUint16(10, height, true);
  for (let source = 0, target = HEADER_BYTES; target < bytes.length; source += 4, target += 1) {
    // BT.601 luma in 8-bit fixed point.
    bytes[target] = (77 * rgba[source] + 150 * rgba[source + 1] + 29 * rgba[source + 2] + 128) >> 8;
  }
  return bytes;
}

function onVideoFrame(now, { captureTime }) {
  video.requestVideoFrameCallback(onVideoFrame);
  if (errorName === "stalled") clearError();
  frameCounts.captured += 1;
  const time = Math.abs(now - captureTime) < MAX_CAPTURE_DELAY_MS ? captureTime : now;
  if (Math.abs(time - lastSentTime) < MIN_FRAME_INTERVAL_MS || !socket.canSendFrame()) return;
  if (Math.min(video.videoWidth, video.videoHeight) < MIN_SIDE_PIXELS) return;
  lastSentTime = time;
  frameCounts.sent += 1;
  socket.sendFrame(encodeFrame(time));
}

function checkFrameRate() {
  const expectsFrames = isWorking() && !document.hidden;
  if (expectsFrames && !frameCounts.captured) setError("stalled");
  isFpsLow = expectsFrames && frameCounts.sent < (MIN_FPS * RATE_CHECK_INTERVAL_MS) / 1000;
  frameCounts = expectsFrames ? { captured: 0, sent: 0 } : { ...PASSING_FRAME_COUNTS };
}

socket.on("frame_status", ({ mouth_box, quality, is_moving }) => {
  if (errorName) return;
  getElement("mouth-box").setAttribute("points", mouth_box?.join(" ") ?? "");
  getElement("preview").classList.toggle("moving", is_moving);
  if (quality === "good" && isFpsLow) quality = "low_fps";
  if (quality !== pendingQuality.quality) pendingQuality = { quality, startTime: performance.now() };
  if (performance.now() - pendingQuality.startTime > QUALITY_DEBOUNCE_MS) {
    showStatus(QUALITY_MESSAGES[quality], quality === "good");
  }
});

video.requestVideoFrameCallback(onVideoFrame);
setInterval(checkFrameRate, RATE_CHECK_INTERVAL_MS);
getElement("retry-camera").onclick = () => open();
navigator.mediaDevices.addEventListener("devicechange", () => {
  if (errorName || (video.srcObject && preferredLabel && preferredLabel !== getLabel())) open();
  else document.dispatchEvent(new Event("camerachange"));
});
