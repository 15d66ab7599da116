// Keeps the display on while the Talk screen is visible.
// WebKit refuses a document's first wake lock outside a user gesture, so each gesture retries it.

import { showError } from "./notification.js";
import * as socket from "./socket.js";

let sentinel;

const isLockRequired = () => document.body.dataset.screen === "talk" && !document.hidden;
const isLockHeld = () => sentinel?.released === false;

async function updateWakeLock() {
  if (!isLockRequired()) return sentinel?.release();
  if (isLockHeld() || !navigator.wakeLock) return;
  try {
    const granted = await navigator.wakeLock.request("screen");
    if (isLockRequired() && !isLockHeld()) sentinel = granted;
    else granted.release();
  } catch {
    if (socket.state.settings.hands_free && !navigator.userActivation.hasBeenActive) {
      showError("Tap anywhere once, so that the screen stays on.");
    }
  }
}

new MutationObserver(updateWakeLock).observe(document.body, { attributeFilter: ["data-screen"] });
for (const type of ["visibilitychange", "pointerup", "keydown"]) {
  addEventListener(type, updateWakeLock, { capture: true });
}
