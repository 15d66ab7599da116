// The Phrases screen: adds, renames, reorders and deletes phrases.

import { createButton, createElement, createRowLabel, formatCount, getElement, renderChildren, retainRemovedItems } from "./dom.js";
import { restoreDeleted } from "./history.js";
import { hideNotification } from "./notification.js";
import * as socket from "./socket.js";

const STARTER_PHRASES = [
  "Yes, please",
  "No, thank you",
  "I am in pain",
  "I need the toilet",
  "My mouth is dry",
  "Help me move",
  "I can't breathe well",
  "Call my family",
  "I want to sleep",
  "What is happening?",
];
const SUGGESTED_PHRASES = [
  ...STARTER_PHRASES,
  "I need suction",
  "I feel sick",
  "I am too cold",
  "It is too warm",
  "Please get the nurse",
  "Turn off the light",
  "Sit me up",
  "I am frightened",
  "What time is it?",
  "Where are my glasses?",
  "Stay with me",
  "I love you",
];
// Bounds the message size. It exceeds the server's limits on phrase count and length, so that the
// server still reports input that is too long.
const MAX_SENT_LENGTH = 250;

let editedPhrase = null;
const truncate = (sequence) => sequence.slice(0, MAX_SENT_LENGTH);

function addPhrases(phrases) {
  hideNotification();
  socket.sendCommand("AddPhrases", { phrases: truncate(phrases).map(truncate) });
}

/** Opens the rename form of `phrase` with `text` in it, or closes the form if `phrase` is null. */
function setEditedPhrase(phrase, text = phrase) {
  editedPhrase = phrase;
  render(socket.state);
  const input = getElement("new-name");
  if (!input) return;
  input.value = text;
  input.focus();
  input.select();
}

function createRenameForm(phrase) {
  const input = createElement("input", { type: "text", id: "new-name", dir: "auto", defaultValue: phrase });
  Object.assign(input, { ariaLabel: `New wording for ${phrase}`, autocomplete: "off", spellcheck: false });
  const closeForm = () => setEditedPhrase(null);
  const onsubmit = (event) => {
    event.preventDefault();
    hideNotification();
    socket.sendCommand("RenamePhrase", { phrase, new_phrase: truncate(getElement("new-name").value) });
    closeForm();
  };
  const onkeydown = ({ key }) => {
    if (key === "Escape") closeForm();
  };
  const hint = "Its takes are kept. If the lips would move differently, add a new phrase instead.";
  return createElement(
    "form",
    { className: "row", "data-key": "Rename", onsubmit, onkeydown },
    input,
    createElement("button", { className: "primary" }, "Save"),
    createButton("Cancel", closeForm),
    createElement("small", {}, hint),
  );
}

function createRow({ text: phrase, recordings, is_oov, index, isRemoved }, { phrases, trash }) {
  const createAction = (label, onclick, isEnabled = true, key = label) =>
    createButton(label, onclick, {
      className: "text-button",
      "aria-label": `${label}: ${phrase}`,
      "aria-disabled": !isEnabled,
      "data-key": key,
    });
  const moveBy = (offset) => socket.sendCommand("MovePhrase", { phrase, index: index + offset });
  const unrecordedNote = is_oov ? "Not recorded yet, so only guessed" : "Not recorded yet";
  const note = recordings.length ? formatCount(recordings.length, "take") : unrecordedNote;
  const actions = [
    createAction("Up", () => moveBy(-1), !isRemoved && index > 0),
    createAction("Down", () => moveBy(1), !isRemoved && index < phrases.length - 1),
    createAction("Rename", () => setEditedPhrase(phrase), !isRemoved),
    isRemoved
      ? createAction("Put back", () => restoreDeleted(findTrashEntry(trash, phrase).id), true, "Delete")
      : createAction("Delete", () => socket.sendCommand("DeletePhrase", { phrase })),
  ];
  return createElement(
    "div",
    { className: isRemoved ? "row removed" : "row" },
    createRowLabel(phrase, isRemoved ? "Deleted" : note),
    createElement("div", { className: "actions" }, ...actions),
  );
}

const findTrashEntry = (trash, phrase) => trash.findLast((entry) => entry.phrase === phrase && entry.index !== null);

export function render(state) {
  const { phrases, trash } = state;
  const list = getElement("phrase-list");
  const listedPhrases = new Set(phrases.map(({ text }) => text.toLowerCase()));
  const listedItems = phrases.map((entry, index) => ({ ...entry, index, key: entry.text }));
  const items = retainRemovedItems(list, listedItems, ({ text }) => findTrashEntry(trash, text));
  const createItem = (item) =>
    createElement("li", { "data-key": item.key }, item.text === editedPhrase ? createRenameForm(item.text) : createRow(item, state));
  const createSuggestion = (phrase) =>
    createButton(phrase, () => addPhrases([phrase]), { "aria-disabled": listedPhrases.has(phrase.toLowerCase()) });
  renderChildren(list, items.map(createItem));
  renderChildren(getElement("suggestion-list"), SUGGESTED_PHRASES.map(createSuggestion));
  getElement("empty-phrase-list").hidden = items.length > 0;
  getElement("to-record").classList.toggle("vacant", !phrases.length);
}

export const onLeave = () => (editedPhrase = null);

// The inputs are cleared without waiting for the server, so a refusal puts their text back.
socket.on("error", ({ command }) => {
  const input = getElement("new-phrase");
  if (command?.type === "RenamePhrase") setEditedPhrase(command.phrase, command.new_phrase);
  if (command?.type === "AddPhrases" && command.phrases.length === 1) input.value ||= command.phrases[0];
});

getElement("add-starters").onclick = () => {
  addPhrases(STARTER_PHRASES);
  getElement("phrases-title").focus();
};
getElement("add-phrase").onsubmit = (event) => {
  event.preventDefault();
  addPhrases([getElement("new-phrase").value]);
  getElement("new-phrase").value = "";
};
getElement("new-phrase").onpaste = (event) => {
  const lines = event.clipboardData.getData("text").trim().split(/[\r\n]+/);
  if (lines.length < 2) return;
  event.preventDefault();
  addPhrases(lines);
};
