// The modal dialog, used for confirmations, phrase selection and replays.

import { createButton, createElement, getElement } from "./dom.js";
import { showError } from "./notification.js";

const dialog = getElement("dialog");

/** Returns whether this or any other dialog is open. */
export const isOpen = () => document.querySelector("dialog[open]") !== null;

/** Creates a button that closes the dialog and then calls `action`. */
export function createAction(label, action, properties = {}) {
  const onclick = () => {
    dialog.close();
    action?.();
  };
  return createButton(label, onclick, properties);
}

export function show(title, body, buttons) {
  const heading = createElement("h2", { id: "dialog-title", dir: "auto" }, title);
  dialog.replaceChildren(heading, body, createElement("div", { className: "row" }, ...buttons));
  dialog.showModal();
}

/** Shows a grid of `buttons`. The focus starts on "Close", so that a stray press chooses nothing. */
export function showChoices(title, buttons, extraButtons = []) {
  const grid = createElement("div", { className: "choice-grid", role: "group", "aria-label": title }, ...buttons);
  show(title, grid, [...extraButtons, createAction("Close", null, { autofocus: true })]);
}

/** Asks before a destructive `action`. The focus starts on the button that cancels it. */
export function confirm(title, text, [cancelLabel, confirmLabel], action) {
  show(title, createElement("p", {}, text), [
    createAction(cancelLabel, null, { className: "primary" }),
    createAction(confirmLabel, action, { className: "danger" }),
  ]);
}

export async function showReplay(phrase, recording, extraButtons = []) {
  const response = await fetch(`replay?${new URLSearchParams({ phrase, recording })}`);
  if (!response.ok) return showError(await response.text());
  const src = URL.createObjectURL(await response.blob());
  const video = createElement("video", { src, muted: true, autoplay: true, "aria-label": "The take" });
  video.onerror = () => video.replaceWith(createElement("p", {}, "This browser cannot play the take."));
  dialog.addEventListener("close", () => URL.revokeObjectURL(src), { once: true });
  show(phrase || "Not speaking", video, [
    createAction("Close", null, { className: "primary" }),
    createButton("Play again", () => video.play()),
    ...extraButtons,
  ]);
}
