// Single-switch scanning: a timer moves focus between controls, and the switch activates the focused
// one. A list row or a keyboard row is one stop, until the switch enters it.
//
// A switch that sends a click looks like a mouse, so every click activates the focused control. For
// a carer, moving the mouse moves the focus, and using the mouse or the keyboard pauses the scan.

import * as dialog from "./dialog.js";
import { CONTROL_SELECTOR, isTextInput } from "./dom.js";
import { showKeyboard } from "./keyboard.js";
import { isActivationKey, setSwitchHandler } from "./press_filter.js";
import * as socket from "./socket.js";

const GROUP_SELECTOR = ".list > li:has(button), .keyboard-row";
const CARER_TIMEOUT_MS = 8000;
const MIN_MOVE_EVENT_COUNT = 5; // Per scan step. A knock on the table causes fewer.
const MIN_MOVE_PIXELS = 3;

let intervalSeconds = 0;
let scanTimer;
let carerDeadline = 0;
let moveEventCount = 0;
let pointerPosition = { x: 0, y: 0 };

export const isScanning = () => intervalSeconds > 0;
const isCarerActive = () => performance.now() < carerDeadline;
const pauseForCarer = () => (carerDeadline = performance.now() + CARER_TIMEOUT_MS);
const getGroup = (element) => element.parentElement?.closest(GROUP_SELECTOR);

/** Lists the controls and groups below `scope`. A group's controls are listed only from inside it. */
function listStops(scope, openGroup) {
  return [...scope.querySelectorAll(`${CONTROL_SELECTOR}, ${GROUP_SELECTOR}`)].filter(
    (stop) =>
      !stop.matches(":disabled, [aria-disabled=true]") &&
      stop.checkVisibility({ visibilityProperty: true }) &&
      [null, openGroup].includes(getGroup(stop)),
  );
}

function focusNextStop() {
  const focused = document.activeElement;
  moveEventCount = 0;
  if (isCarerActive() || focused.matches("#hold-talk.capturing")) return;
  const stops = listStops([...document.querySelectorAll("dialog[open]")].at(-1) ?? document, getGroup(focused));
  const followsFocus = (stop) => focused.compareDocumentPosition(stop) & Node.DOCUMENT_POSITION_FOLLOWING;
  const nextStop = stops.find(followsFocus) ?? stops[0];
  if (nextStop?.matches(GROUP_SELECTOR)) nextStop.tabIndex = -1;
  nextStop?.focus();
}

function restartTimer() {
  clearInterval(scanTimer);
  if (isScanning()) scanTimer = setInterval(focusNextStop, 1000 * intervalSeconds);
}

/** Replaces a menu's native popup, which cannot be scanned. */
function showOptions(select) {
  const selectOption = ({ value }) => {
    select.value = value;
    select.dispatchEvent(new Event("change"));
  };
  const buttons = [...select.options].map((option) =>
    dialog.createAction(option.text, () => selectOption(option), { "aria-pressed": option.selected }),
  );
  dialog.showChoices(select.labels[0].textContent, buttons);
}

function onSwitchPress() {
  const stop = document.activeElement;
  carerDeadline = 0;
  if (stop.matches(GROUP_SELECTOR)) listStops(stop, stop)[0]?.focus();
  else if (stop.matches("select")) showOptions(stop);
  else if (isTextInput(stop)) showKeyboard(stop);
  else if (stop.matches(CONTROL_SELECTOR)) stop.click();
  restartTimer();
}

const findControl = (target) => target.closest("label")?.control ?? target.closest(CONTROL_SELECTOR);

function isSwitchPress(event) {
  if (!isScanning()) return false;
  if (event.type === "keydown") return !(isCarerActive() && isTextInput(event.target));
  const control = findControl(event.target);
  if (event.pointerType !== "mouse") return !control; // A finger is aimed, unlike a resting pointer.
  return !(isCarerActive() && control === document.activeElement);
}

function followPointer({ clientX: x, clientY: y, target }) {
  if (!isScanning() || Math.hypot(x - pointerPosition.x, y - pointerPosition.y) < MIN_MOVE_PIXELS) return;
  pointerPosition = { x, y };
  moveEventCount += 1;
  if (moveEventCount < MIN_MOVE_EVENT_COUNT && !isCarerActive()) return;
  pauseForCarer();
  findControl(target)?.focus({ preventScroll: true });
}

setSwitchHandler({ isSwitchPress, onSwitchPress });
addEventListener("pointermove", followPointer);
addEventListener("pointerdown", pauseForCarer); // The press filter stops the switch's own presses.
addEventListener("keydown", (event) => isActivationKey(event) || pauseForCarer());
addEventListener("focusin", restartTimer);

socket.on("state", ({ settings }) => {
  if (intervalSeconds === settings.scan_seconds) return;
  intervalSeconds = settings.scan_seconds;
  carerDeadline = 0;
  document.body.classList.toggle("scanning", isScanning());
  restartTimer();
});
