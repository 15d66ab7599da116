// An on-screen keyboard, with which a single switch can type into a text input.

import * as dialog from "./dialog.js";
import { createButton, createElement } from "./dom.js";

const KEY_ROWS = ["abcdef", "ghijkl", "mnopqr", "stuvwx", "yz',.?"];

/** Shows a keyboard that edits `input`. The first letter of the text is capitalized. */
export function showKeyboard(input) {
  const preview = createElement("p", { className: "keyboard-text", dir: "auto", role: "status" }, input.value);
  const createRow = (...keys) => createElement("div", { className: "keyboard-row" }, ...keys);
  const createKey = (label, edit) =>
    createButton(label, () => {
      preview.textContent = input.value = edit(input.value);
      doneButton.focus();
    });
  const createLetter = (letter) => createKey(letter, (text) => (text ? text + letter : letter.toUpperCase()));
  const doneButton = dialog.createAction("Done", () => input.form.querySelector("button").focus(), { className: "primary" });
  const editingRow = createRow(
    createKey("Space", (text) => `${text} `),
    createKey("Delete a letter", (text) => text.replace(/.$/u, "")),
    createKey("Clear", () => ""),
  );
  const letterRows = KEY_ROWS.map((letters) => createRow(...[...letters].map(createLetter)));
  dialog.show("Type with the switch", createElement("div", {}, preview, doneButton, editingRow, ...letterRows), []);
}
