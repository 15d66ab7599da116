// The Talk screen: displays and speaks recognized phrases, and sends corrections.

import * as camera from "./camera.js";
import * as dialog from "./dialog.js";
import { createButton, createElement, getElement, renderChildren, setEnabled, setLargeText, setText } from "./dom.js";
import { bindHoldButton } from "./hold_button.js";
import { startRefreshRound } from "./record.js";
import { isScanning } from "./scanning.js";
import * as socket from "./socket.js";
import * as speech from "./speech.js";

const REJECTION_MESSAGES = {
  still: "The lips hardly moved.",
  "no face": "The face was out of sight.",
  "mouth hidden": "Something hid the mouth.",
  "too dark": "It was too dark to see the lips.",
  "too short": "That was too short. Keep holding until the lips stop.",
  "toss-up": "It could be more than one phrase.",
};
const DEFAULT_REJECTION_MESSAGE = "That looked like none of the phrases.";
const IGNORED_ATTEMPT_MESSAGE = "That last try was not clear. Mouth it again.";
const IGNORED_ATTEMPT_DISPLAY_MS = 4000;
const MODE_RETRY_INTERVAL_MS = 500;

let isActive = false;
let isCapturing = false; // True from a press of the hold button until its utterance is recognized.
let isCancelPress = false;
let ignoredAttemptTimer = null; // Set while the panel reports an unclear hands-free attempt.
let modeSentTime = 0;

const getLastPhrase = () => socket.state.turns.findLast(({ phrase }) => phrase)?.phrase;
const getLastTurnId = () => socket.state.turns.at(-1).id;
const isHandsFree = () => socket.state.settings.hands_free && socket.state.model.is_ready;

/** Speaks `phrase`, and sends it as a correction if `turnId` is given. */
function selectPhrase(phrase, turnId = null) {
  speech.cancel();
  if (phrase) speech.speak(phrase);
  socket.sendCommand("SelectPhrase", { phrase, turn_id: turnId });
  getElement("hold-talk").focus();
}

function showPhraseDialog(title, turnId = null) {
  const buttons = socket.state.phrases.map(({ text }) => dialog.createAction(text, () => selectPhrase(text, turnId)));
  const nonSpeechButton = turnId && dialog.createAction("Nothing was said", () => selectPhrase("", turnId));
  dialog.showChoices(title, buttons, [nonSpeechButton]);
}

/** Reverts or dismisses the turn `turnId`, and stops any speech that it caused. */
function retractTurn(commandType, turnId) {
  speech.cancel();
  socket.sendCommand(commandType, { turn_id: turnId });
}

/** Returns `[text, note, isPlaceholder]` for the output panel. A placeholder is not a phrase. */
function getOutput(model, turn) {
  if (isCapturing) return ["Watching the lips…", "", true];
  if (turn?.correction === "unlisted") return ["None of the phrases", "Nothing was kept.", true];
  if (turn?.correction) {
    const note = turn.recording ? "✓ Kept, to learn from" : "The picture was too poor to learn from.";
    return [turn.phrase || "Nothing was said", note, !turn.phrase];
  }
  if (turn?.phrase) return [turn.phrase, "", false];
  if (turn) return ["Not sure", REJECTION_MESSAGES[turn.rejection_reason] ?? DEFAULT_REJECTION_MESSAGE, true];
  if (model.is_ready) return ["Ready", isHandsFree() ? "Mouth a phrase at any time." : "", true];
  if (model.is_loading || model.training_progress !== null) return ["Nearly ready", "The reader is on its way.", true];
  return ["No reader yet", socket.hasPhraseRecordings() ? "Press “Learn now”." : "Record a round of phrases first.", true];
}

function renderAlternatives(turn) {
  const title = turn?.phrase ? "Not right? Tap what was meant:" : "Tap what was meant:";
  setText(getElement("alternatives-title"), turn ? title : "");
  const createAlternative = (phrase) =>
    createButton(phrase, () => selectPhrase(phrase, turn.id), {
      "aria-pressed": phrase === turn.phrase,
      "data-key": `${turn.id}/${phrase}`,
    });
  renderChildren(getElement("alternative-list"), turn?.alternatives.map(createAlternative) ?? []);
  getElement("correction-actions").classList.toggle("vacant", !turn);
  setEnabled(getElement("undo-correction"), turn?.correction);
}

function renderHoldButton({ model }) {
  const [label, help] = isCapturing
    ? ["Watching…", "It stops when you let go, or when the lips stop"]
    : isScanning()
      ? ["Press to talk", "Then mouth the phrase"]
      : ["Hold to talk", "Or hold the space bar. A short tap waits for one phrase."];
  setText(getElement("hold-label"), label);
  setText(getElement("hold-help"), help);
  getElement("hold-talk").classList.toggle("capturing", isCapturing);
  getElement("hold-talk").disabled = getElement("hands-free").disabled = !model.is_ready;
}

function renderConversation(turns) {
  const createRow = ({ phrase, timestamp }) => {
    const time = new Date(1000 * timestamp).toLocaleTimeString([], { timeStyle: "short" });
    return createElement("li", {}, createElement("bdi", {}, phrase), createElement("time", { className: "hint" }, time));
  };
  const spokenTurns = turns.filter(({ phrase }) => phrase).reverse();
  getElement("conversation").hidden = !isActive || !spokenTurns.length;
  renderChildren(getElement("turns"), spokenTurns.map(createRow));
}

export function render(state) {
  const lastTurn = state.turns.at(-1);
  const [text, note, isPlaceholder] = getOutput(state.model, lastTurn);
  setText(getElement("output-note"), ignoredAttemptTimer ? IGNORED_ATTEMPT_MESSAGE : note);
  setLargeText(getElement("output-text"), text, { isPlaceholder });
  getElement("output-panel").classList.toggle("unclear", ignoredAttemptTimer !== null);
  getElement("output-panel").classList.toggle("active", isCapturing || isHandsFree());
  renderAlternatives(state.is_correctable && !isCapturing ? lastTurn : undefined);
  renderHoldButton(state);
  renderConversation(state.turns);
  if (state.is_refresh_due) getElement("refresh-banner").hidden = false;
  getElement("refresh-banner").classList.toggle("vacant", !state.is_refresh_due);
  getElement("hands-free").checked = state.settings.hands_free;
  getElement("repeat-phrase").disabled = !getLastPhrase();
  getElement("select-phrase").disabled = !state.phrases.length;
  for (const radio of getElement("strictness").elements) {
    radio.checked = +radio.value === state.settings.strictness;
  }
}

function setCapturing(value) {
  isCapturing = value;
  if (socket.state) render(socket.state);
}

function setAttemptIgnored(isIgnored) {
  clearTimeout(ignoredAttemptTimer);
  ignoredAttemptTimer = isIgnored ? setTimeout(setAttemptIgnored, IGNORED_ATTEMPT_DISPLAY_MS, false) : null;
  render(socket.state);
}

function stopCapture() {
  if (isActive) socket.setCapture("off");
  setCapturing(false);
}

export function onEnter() {
  isActive = true;
  getElement("refresh-banner").hidden = true; // Once shown, it keeps its space until the next visit.
}

export function onLeave() {
  stopCapture();
  isActive = false;
}

socket.on("recognized", ({ turn }) => {
  setAttemptIgnored(false);
  setCapturing(false);
  if (turn.phrase) speech.speak(turn.phrase);
  else if (isScanning() && !dialog.isOpen()) getElement("alternative-list").firstChild?.focus();
});
socket.on("attempt_ignored", () => setAttemptIgnored(true));
// Each frame's status carries the server's capture mode, so a lost SetCapture is sent again.
socket.on("frame_status", ({ mode, is_moving }) => {
  getElement("output-panel").classList.toggle("moving", is_moving);
  if (!isActive || isCapturing || performance.now() - modeSentTime < MODE_RETRY_INTERVAL_MS) return;
  const expectedMode = isHandsFree() && !dialog.isOpen() ? "continuous" : "off";
  if (mode === expectedMode) return;
  modeSentTime = performance.now();
  socket.setCapture(expectedMode);
});
socket.on("error", stopCapture);
socket.on("disconnected", stopCapture);
document.addEventListener("cameraerror", stopCapture);

bindHoldButton(getElement("hold-talk"), {
  onPress() {
    isCancelPress = isCapturing || !camera.isWorking();
    if (isCancelPress) return stopCapture();
    socket.setCapture("hold");
    setCapturing(true);
  },
  onRelease: () => isCancelPress || socket.sendCommand("ReleaseHold"),
});
getElement("hands-free").onchange = ({ target }) => socket.updateSettings({ hands_free: target.checked });
getElement("strictness").onchange = ({ target }) => socket.updateSettings({ strictness: +target.value });
getElement("select-other").onclick = () => showPhraseDialog("What was meant?", getLastTurnId());
getElement("dismiss-turn").onclick = () => retractTurn("DismissTurn", getLastTurnId());
getElement("undo-correction").onclick = () => retractTurn("UndoCorrection", getLastTurnId());
getElement("repeat-phrase").onclick = () => speech.speak(getLastPhrase());
getElement("select-phrase").onclick = () => showPhraseDialog("Pick a phrase to say");
getElement("clear-conversation").onclick = () =>
  dialog.confirm("Clear the conversation?", "It cannot be brought back.", ["Keep it", "Clear it"], () =>
    socket.sendCommand("ClearConversation"),
  );
getElement("start-refresh").onclick = startRefreshRound;
getElement("skip-refresh").onclick = () => socket.sendCommand("MarkRefreshed");
