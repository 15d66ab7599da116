// Entry point: routes between screens by URL fragment, and reports a lost connection.

import "./wake_lock.js"; // First, so that its listeners precede the press filter, which stops switch presses.
import * as camera from "./camera.js";
import { forgetRemovedItems, getElement, setText } from "./dom.js";
import "./history.js";
import "./model_status.js";
import { hideNotification } from "./notification.js";
import * as phrases from "./phrases.js";
import "./press_filter.js";
import * as record from "./record.js";
import * as review from "./review.js";
import "./scanning.js";
import * as setup from "./setup.js";
import * as socket from "./socket.js";
import * as talk from "./talk.js";

const SCREENS = { setup, phrases, record, review, talk };
let currentScreen;
let isConnected = false;

const render = () => Object.values(SCREENS).forEach((screen) => screen.render(socket.state));

function navigate() {
  if (!socket.state) return;
  const { model } = socket.state;
  const defaultScreen = model.is_ready || model.is_loading ? "talk" : "setup";
  const fragment = location.hash.slice(1);
  const name = Object.hasOwn(SCREENS, fragment) ? fragment : defaultScreen;
  history.replaceState(null, "", `#${name}`);
  if (name === currentScreen) return;
  SCREENS[currentScreen]?.onLeave?.();
  document.body.dataset.screen = currentScreen = name;
  for (const tab of document.querySelectorAll("nav a")) {
    const isCurrent = tab.hash === `#${name}`;
    tab.ariaCurrent = isCurrent ? "page" : null;
    getElement(`${tab.hash.slice(1)}-screen`).hidden = !isCurrent;
    if (isCurrent) document.title = `${tab.textContent} · Lip reader`;
  }
  hideNotification();
  forgetRemovedItems();
  getElement(`${name}-title`).focus();
  SCREENS[name].onEnter?.();
  render();
}

socket.on("state", ({ settings }) => {
  if (!isConnected) {
    isConnected = true;
    getElement("offline").close();
    camera.open(settings.camera);
    navigate();
  }
  render();
});

socket.on("disconnected", ({ isReplaced }) => {
  isConnected = false;
  camera.close();
  const [title, text] = isReplaced
    ? ["Open in another tab", "Only one tab can use the camera. Nothing has been lost."]
    : [
        "The lip reader has stopped",
        "Every saved take is safe. Start “dbm-jax talk” again as you did before, and use the " +
          "page that it opens.",
      ];
  setText(getElement("offline-title"), title);
  setText(getElement("offline-text"), text);
  getElement("reconnect").hidden = !isReplaced;
  if (!getElement("offline").open) getElement("offline").showModal();
});

// A browser may close a dialog on Escape even if the "cancel" event is prevented.
getElement("offline").oncancel = (event) => event.preventDefault();
getElement("offline").onclose = () => isConnected || getElement("offline").showModal();
getElement("reconnect").onclick = () => {
  getElement("reconnect").hidden = true;
  socket.connect();
};
addEventListener("hashchange", navigate);
addEventListener("resize", () => socket.state && render());
socket.connect();
