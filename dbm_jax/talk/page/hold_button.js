// Push-to-talk behaviour for a button: held by pointer, by Space or Enter, or by Space anywhere.

import * as dialog from "./dialog.js";
import { isTextInput } from "./dom.js";

const CLICK_DEBOUNCE_MS = 500; // A click this soon after "pointerup" belongs to the same press.

// Space may belong to a hold button, so Enter also operates checkboxes and radio buttons.
addEventListener("keydown", ({ key, target }) => {
  if (key === "Enter" && target.matches("[type=checkbox], [type=radio]")) target.click();
});

/** Binds the callbacks. A bare click, as from a screen reader or a switch, calls both at once. */
export function bindHoldButton(button, { onPress, onRelease }) {
  let isHeld = false;
  let pointerUpTime = -Infinity;
  const press = () => {
    if (isHeld || button.disabled) return;
    isHeld = true;
    onPress();
  };
  const release = () => {
    if (!isHeld) return;
    isHeld = false;
    onRelease();
  };
  const isHoldKey = ({ key, target }) => {
    if (button.disabled || !button.checkVisibility() || dialog.isOpen()) return false;
    return key === " " ? !isTextInput(target) : key === "Enter" && target === button;
  };

  button.onpointerdown = (event) => {
    if (event.button) return;
    button.setPointerCapture(event.pointerId);
    press();
  };
  button.onpointerup = button.onpointercancel = release;
  button.oncontextmenu = (event) => event.preventDefault();
  button.addEventListener("pointerup", ({ timeStamp }) => (pointerUpTime = timeStamp));
  button.onclick = ({ timeStamp }) => {
    if (timeStamp - pointerUpTime < CLICK_DEBOUNCE_MS) return;
    press();
    release();
  };
  addEventListener("keydown", (event) => {
    if (!isHoldKey(event)) return;
    event.preventDefault();
    press();
  });
  addEventListener("keyup", (event) => {
    if (!isHeld || ![" ", "Enter"].includes(event.key)) return;
    event.preventDefault();
    release();
  });
  addEventListener("blur", release);
}
