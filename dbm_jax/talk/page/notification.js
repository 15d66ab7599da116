// The notification bar, which shows an error or a confirmation.

import { focusHeading, getElement, setText } from "./dom.js";
import * as socket from "./socket.js";

const bar = getElement("notification");

export function showNotification(text, { isError = false } = {}) {
  setText(getElement("notification-text"), text);
  getElement("live-region").textContent = text;
  bar.classList.toggle("error", isError);
  bar.hidden = false;
}

export const showError = (text) => showNotification(text, { isError: true });

export function hideNotification() {
  if (bar.contains(document.activeElement)) focusHeading();
  bar.hidden = true;
}

socket.on("error", ({ message }) => showError(message));
getElement("dismiss").onclick = hideNotification;
