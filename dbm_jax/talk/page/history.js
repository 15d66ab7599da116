// The undo bar, and the "Recently deleted" dialog that shows the server's trash.

import * as dialog from "./dialog.js";
import {
  createButton,
  createElement,
  createRowLabel,
  forgetRemovedItems,
  formatCount,
  getElement,
  isTextInput,
  renderChildren,
  retainRemovedItems,
  setEnabled,
  setText,
} from "./dom.js";
import * as socket from "./socket.js";

const trashList = getElement("trash-list");
let undoDepth = 0;
let undoPrefix = "";

export const restoreDeleted = (entryId) => socket.sendCommand("RestoreDeleted", { entry_id: entryId });

function createTrashRow({ id, phrase, index, recording_count, timestamp, isRemoved }) {
  const label = phrase || "Not speaking";
  const content = index === null ? "One take" : `The phrase, with ${formatCount(recording_count, "take")}`;
  const time = new Date(1000 * timestamp).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const properties = { className: "text-button", "aria-label": `Put back: ${label}`, "aria-disabled": Boolean(isRemoved) };
  return createElement(
    "li",
    { className: "row", "data-key": id },
    createRowLabel(label, isRemoved ? "✓ It is back" : `${content} · ${time}`),
    createButton("Put back", () => restoreDeleted(id), properties),
  );
}

function render({ undo_stack, trash }) {
  if (undo_stack.length !== undoDepth) undoPrefix = undo_stack.length < undoDepth ? "Undone. Before that: " : "";
  undoDepth = undo_stack.length;
  setText(getElement("undo-text"), undoDepth ? `${undoPrefix}${undo_stack.at(-1)}.` : "Nothing to undo.");
  setEnabled(getElement("undo"), undoDepth > 0);
  setText(getElement("trash-count"), `(${trash.length})`);
  setEnabled(getElement("empty-trash"), trash.length > 0);
  const entries = getElement("trash").open ? trash.map((entry) => ({ ...entry, key: entry.id })).reverse() : [];
  const rows = retainRemovedItems(trashList, entries, () => getElement("trash").open).map(createTrashRow);
  renderChildren(trashList, rows);
  getElement("trash-empty-note").hidden = rows.length > 0;
}

function confirmEmptyTrash() {
  const emptyTrash = () => {
    getElement("trash").close();
    socket.sendCommand("EmptyTrash");
  };
  const text = "Everything in “Recently deleted” is then gone for good.";
  dialog.confirm("Empty the list?", text, ["Keep it all", "Delete for good"], emptyTrash);
}

socket.on("state", render);
getElement("undo").onclick = () => socket.sendCommand("Undo");
getElement("open-trash").onclick = () => {
  forgetRemovedItems(trashList);
  getElement("trash").showModal();
  render(socket.state);
};
getElement("close-trash").onclick = () => getElement("trash").close();
getElement("empty-trash").onclick = confirmEmptyTrash;

// Ctrl+Z or Cmd+Z presses the current screen's Undo button. A text input with content has its own undo.
addEventListener("keydown", (event) => {
  const isShortcut = (event.ctrlKey || event.metaKey) && !event.shiftKey && event.key.toLowerCase() === "z";
  if (!isShortcut || (isTextInput(event.target) && event.target.value) || dialog.isOpen()) return;
  event.preventDefault();
  if (!event.repeat) [...document.querySelectorAll(".undo")].find((button) => button.checkVisibility())?.click();
});
