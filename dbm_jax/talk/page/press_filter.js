// The one filter through which every press passes before it reaches a control. It discards repeated
// presses and those on an `aria-disabled` control, and lets single-switch scanning take a press over.

import { CONTROL_SELECTOR, isTextInput } from "./dom.js";
import * as socket from "./socket.js";

const REPEAT_RADIUS_PIXELS = 80;
const ACTIVATION_KEYS = [" ", "Enter"];
const POINTER_FOLLOW_UP_EVENTS = ["mousedown", "mouseup", "click", "dblclick"];

let switchHandler = { isSwitchPress: () => false };
let lastPress = null; // `{ time, isDown, x, y, group }`. A key or switch press has no position.
let isPointerSuppressed = false;
const suppressedKeys = new Set();

/** Registers `{ isSwitchPress(event), onSwitchPress() }`. A switch press reaches no other listener. */
export const setSwitchHandler = (handler) => (switchHandler = handler);

export const isActivationKey = ({ key }) => ACTIVATION_KEYS.includes(key);

function suppressEvent(event) {
  event.preventDefault();
  event.stopImmediatePropagation();
}

/** Returns whether `press` follows the last one closely, in time and in position or control group. */
function isRepeat(press) {
  if (!lastPress || press.time - lastPress.time >= 1000 * (socket.state?.settings.debounce_seconds ?? 0)) return false;
  if (press.x === undefined || lastPress.x === undefined) return press.x === lastPress.x;
  const distance = Math.hypot(press.x - lastPress.x, press.y - lastPress.y);
  return distance < REPEAT_RADIUS_PIXELS || (press.group !== null && press.group === lastPress.group);
}

/** Returns whether `event` was suppressed. A repeat restarts the interval, so a tremor is one press. */
function filterPress(event, position = {}) {
  const isSwitch = switchHandler.isSwitchPress(event);
  const press = { time: event.timeStamp, isDown: true, ...(isSwitch ? {} : position) };
  const isIgnored = event.repeat || isRepeat(press);
  lastPress = press;
  if (!isIgnored && !isSwitch) return false;
  suppressEvent(event);
  if (!isIgnored) switchHandler.onSwitchPress();
  return true;
}

/** Restarts the interval, because a contact can also bounce at the end of a long press. */
function onRelease({ timeStamp }) {
  if (lastPress?.isDown) lastPress = { ...lastPress, time: timeStamp, isDown: false };
}

function onPointerDown(event) {
  const control = event.target.closest(`${CONTROL_SELECTOR}, label`);
  const isPress = switchHandler.isSwitchPress(event) || (control && !isTextInput(control));
  const position = { x: event.clientX, y: event.clientY, group: control?.closest("[role=group]") };
  isPointerSuppressed = Boolean(isPress) && !event.button && filterPress(event, position);
}

function onPointerFollowUp(event) {
  const isFromPointer = event.type !== "click" || event.detail > 0;
  const isDisabled = event.type === "click" && event.target.closest("[aria-disabled=true]");
  if ((isPointerSuppressed && isFromPointer) || isDisabled) suppressEvent(event);
}

function onKeyDown(event) {
  const isTyping = event.key === " " && isTextInput(event.target) && !switchHandler.isSwitchPress(event);
  if (!isActivationKey(event) || isTyping || event.isComposing) lastPress = null;
  else if (filterPress(event) && !event.repeat) suppressedKeys.add(event.key);
}

function onKeyUp(event) {
  if (isActivationKey(event)) onRelease(event);
  if (suppressedKeys.delete(event.key)) suppressEvent(event);
}

addEventListener("pointerdown", onPointerDown, true);
addEventListener("pointerup", onRelease, true);
for (const type of POINTER_FOLLOW_UP_EVENTS) addEventListener(type, onPointerFollowUp, true);
addEventListener("keydown", onKeyDown, true);
addEventListener("keyup", onKeyUp, true);
addEventListener("input", ({ target }) => isTextInput(target) && (lastPress = null), true);
