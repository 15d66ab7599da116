// The Record screen: prompts for each phrase in rounds, and for non-speech recordings.

import * as camera from "./camera.js";
import * as dialog from "./dialog.js";
import { createButton, createElement, formatCount, getElement, renderChildren, setLargeText, setText } from "./dom.js";
import { bindHoldButton } from "./hold_button.js";
import { hideNotification } from "./notification.js";
import * as socket from "./socket.js";

const RECOMMENDED_ROUND_COUNT = 5;
const SECONDS_PER_RECORDING = 5;
const SAVED_DELAY_MS = 900;
const RETRY_DELAY_MS = 2500;
const COUNTDOWN_MS = 3000;
const CAMERA_POLL_INTERVAL_MS = 500;
const HINT_TIMEOUT_MS = 12000;
const NON_SPEECH_PROMPTS = ["Smile, then relax", "Pretend to chew", "Yawn", "Lick the lips, and swallow"];

/** The active round, or null: `{ title, prompts, index, savedCount, isRefresh }`. */
let round = null;
let phase = "paused"; // Or "ready", "capturing", "saved" or "rejected".
let instruction = "";
let lastSaved = null; // The prompt of the latest recording, with the recording's name.
let phaseTimer;

const getPrompt = () => round.prompts[round.index];
const isManual = () => getElement("manual-endpointing").checked && getPrompt().phrase !== "";

/** `replacedRecording` is deleted once the prompt's new recording has been saved. */
const createPrompt = (phrase, replacedRecording = null) => ({ phrase, text: phrase, replacedRecording });

/** Orders the most confused phrases first, since a tired user may stop early, and shuffles the rest. */
function createRoundPrompts(phrases) {
  const { confused_phrases } = socket.state;
  const getRank = (text) => (confused_phrases.includes(text) ? confused_phrases.indexOf(text) : confused_phrases.length + Math.random());
  const rankedPrompts = phrases.map(({ text }) => [getRank(text), createPrompt(text)]);
  return rankedPrompts.sort(([a], [b]) => a - b).map(([, prompt]) => prompt);
}

function hasRecording(phrase, recording) {
  const { phrases, non_speech_recordings } = socket.state;
  const recordings = phrase ? phrases.find(({ text }) => text === phrase)?.recordings : non_speech_recordings;
  return recordings?.includes(recording) ?? false;
}

function startRound(title, prompts, { isRefresh = false } = {}) {
  hideNotification();
  round = { title, prompts, isRefresh, index: 0, savedCount: 0 };
  [phase, instruction] = ["paused", ""];
  if (location.hash === "#record") onEnter();
  else location.hash = "record";
}

export const startRedoRound = (phrase, recording) => startRound("Another take", [createPrompt(phrase, recording)]);
export const startRefreshRound = () =>
  startRound("Quick round", createRoundPrompts(socket.state.phrases), { isRefresh: true });
const startNonSpeechRound = () =>
  startRound("Not speaking", NON_SPEECH_PROMPTS.map((text) => ({ phrase: "", text })));

function setPhase(nextPhase, nextInstruction, onTimeout, timeoutMs) {
  [phase, instruction] = [nextPhase, nextInstruction];
  clearTimeout(phaseTimer);
  if (onTimeout) phaseTimer = setTimeout(onTimeout, timeoutMs);
  render(socket.state);
}

function showPrompt() {
  if (!camera.isWorking()) return setPhase("ready", "Waiting for the camera…", showPrompt, CAMERA_POLL_INTERVAL_MS);
  socket.setCapture("off");
  if (isManual()) return setPhase("ready", "Hold the button while you mouth it.");
  if (getPrompt().phrase) return startCapture("endpoint", "Mouth it now, then keep the lips still.");
  setPhase("ready", "Get ready…", () => startCapture("timed", "Keep doing it, without any words."), COUNTDOWN_MS);
}

function startCapture(mode, text) {
  socket.setCapture(mode, getPrompt().phrase);
  const hint = "Nothing yet. Mouth it clearly and then rest, or tick “Mark each take by hand”.";
  setPhase("capturing", text, mode === "endpoint" && (() => setPhase("capturing", hint)), HINT_TIMEOUT_MS);
}

function pauseRound(text = "Paused.") {
  if (!round) return;
  socket.setCapture("off");
  if (phase === "saved" && !advancePrompt()) return;
  setPhase("paused", text);
}

/** Advances to the next prompt. Returns false if that finished the round. */
function advancePrompt() {
  round.index += 1;
  if (round.index >= round.prompts.length) finishRound();
  return round !== null;
}

const showNextPrompt = () => advancePrompt() && showPrompt();

function finishRound() {
  const { savedCount, isRefresh, prompts, index } = round;
  round = null;
  socket.setCapture("off");
  if (savedCount && socket.hasPhraseRecordings()) socket.sendCommand("StartTraining");
  if (savedCount >= socket.state.phrases.length || (isRefresh && index >= prompts.length)) {
    socket.sendCommand("MarkRefreshed");
  }
  setPhase("paused", "");
  getElement("round-actions").querySelector("button, a").focus();
  if (isRefresh && location.hash === "#record") location.hash = "talk";
}

function deleteLastRecording() {
  socket.sendCommand("DeleteRecording", { phrase: lastSaved.phrase, recording: lastSaved.recording });
}

function redoLastRecording() {
  const prompt = { phrase: lastSaved.phrase, text: lastSaved.text, replacedRecording: lastSaved.recording };
  if (!round) return startRound("Another take", [prompt]);
  if (phase === "saved") round.index += 1;
  if (getPrompt()?.replacedRecording === prompt.replacedRecording) return showPrompt();
  round.prompts.splice(round.index, 0, prompt);
  if (round.index) round.prompts.splice(--round.index, 1);
  showPrompt();
}

/** Returns `[heading, text, controls]`. It depends only on server state, so it survives a reload. */
function getNextStep({ phrases, non_speech_recordings, corrections }) {
  const countRounds = ({ recordings }) => recordings.filter((name) => !corrections.includes(name)).length;
  const createLink = (screen, label) => createElement("a", { className: "button", href: `#${screen}` }, label);
  if (!phrases.length) return ["No phrases yet", "Choose some phrases first.", [createLink("phrases", "Choose phrases")]];
  const roundCount = Math.min(...phrases.map(countRounds));
  const pendingPhrases = phrases.filter((phrase) => countRounds(phrase) === roundCount);
  const title = `Round ${roundCount + 1}`;
  const startButton = createButton(`Start round ${roundCount + 1}`, () =>
    startRound(title, createRoundPrompts(pendingPhrases)),
  );
  const extraButton =
    pendingPhrases.length < phrases.length &&
    createButton("Record every phrase", () => startRound("Extra round", createRoundPrompts(phrases)));
  const talkLink = createLink("talk", "Talk");
  const minutes = formatCount(Math.ceil((pendingPhrases.length * SECONDS_PER_RECORDING) / 60), "minute");
  const estimate = `${title} has ${formatCount(pendingPhrases.length, "phrase")} and takes about ${minutes}.`;
  if (!roundCount) {
    const text =
      "Mouth each phrase as it appears, the way you would in conversation, then keep the lips " +
      "still. The page moves on by itself.";
    return [title, `${text} ${estimate}`, [startButton, extraButton]];
  }
  if (!non_speech_recordings.length) {
    const text =
      "The reader must also learn when to stay quiet. For half a minute, the page asks for " +
      "smiling, chewing and yawning, with no words.";
    return ["Now, not speaking", text, [createButton("Record not speaking", startNonSpeechRound), startButton, talkLink]];
  }
  const heading = `${formatCount(roundCount, "round")} recorded`;
  const otherControls = [extraButton, createLink("review", "Review"), createButton("More not speaking", startNonSpeechRound)];
  if (roundCount >= RECOMMENDED_ROUND_COUNT) {
    const text = "That is enough to talk with. A round on another day helps more than another now.";
    return [heading, text, [talkLink, startButton, ...otherControls]];
  }
  const text = `You can try talking already, but ${RECOMMENDED_ROUND_COUNT} rounds read better. Rest when tired.`;
  return [heading, `${text} ${estimate}`, [startButton, talkLink, ...otherControls]];
}

function renderRound() {
  const { title, index, prompts } = round;
  setText(getElement("round-position"), `${title}: ${index + 1} of ${prompts.length}`);
  getElement("round-progress").value = (index + (phase === "saved")) / prompts.length;
  setText(getElement("prompt-instruction"), instruction);
  setLargeText(getElement("prompt"), getPrompt().text);
  setText(getElement("pause"), phase === "paused" ? "Continue" : "Pause");
  getElement("prompt-panel").classList.toggle("active", phase === "capturing");
  getElement("prompt-panel").classList.toggle("saved", phase === "saved");
  getElement("recording-progress").hidden = getPrompt().phrase !== "";
  getElement("hold-record").hidden = !isManual();
  getElement("hold-record").classList.toggle("capturing", phase === "capturing");
}

export function render(state) {
  getElement("last-recording").hidden = !(lastSaved && hasRecording(lastSaved.phrase, lastSaved.recording));
  setText(getElement("last-phrase"), lastSaved?.text ?? "");
  getElement("active-round").hidden = !round;
  getElement("round-summary").hidden = Boolean(round);
  if (round) return renderRound();
  const [heading, text, controls] = getNextStep(state);
  setText(getElement("round-heading"), heading);
  setText(getElement("round-text"), text);
  controls[0].classList.add("primary");
  renderChildren(getElement("round-actions"), controls);
}

export function onEnter() {
  if (!round) return;
  showPrompt();
  getElement(isManual() ? "hold-record" : "pause").focus();
}

export const onLeave = () => round && finishRound();

socket.on("recording_saved", ({ phrase, recording }) => {
  if (!round || getPrompt().phrase !== phrase) return;
  const { replacedRecording } = getPrompt();
  if (hasRecording(phrase, replacedRecording)) socket.sendCommand("DeleteRecording", { phrase, recording: replacedRecording });
  lastSaved = { ...getPrompt(), recording };
  round.savedCount += 1;
  setPhase("saved", "✓ Saved", showNextPrompt, SAVED_DELAY_MS);
});
socket.on("recording_rejected", ({ message }) => {
  if (round) setPhase("rejected", `${message} Once more…`, showPrompt, RETRY_DELAY_MS);
});
socket.on("error", () => pauseRound("Not saved."));
socket.on("disconnected", () => pauseRound());
socket.on("frame_status", ({ is_moving, mode, progress }) => {
  getElement("prompt-panel").classList.toggle("moving", is_moving);
  getElement("recording-progress").value = mode === "timed" ? progress : +(phase === "saved");
});
document.addEventListener("cameraerror", () => pauseRound("The camera stopped."));
document.addEventListener("visibilitychange", () => document.hidden && pauseRound());

bindHoldButton(getElement("hold-record"), {
  onPress: () => (phase !== "saved" || advancePrompt()) && startCapture("hold", "Let go when the lips stop."),
  onRelease: () => socket.sendCommand("ReleaseHold"),
});
getElement("pause").onclick = () => (phase === "paused" ? showPrompt() : pauseRound());
getElement("skip").onclick = showNextPrompt;
getElement("end-round").onclick = finishRound;
getElement("manual-endpointing").onchange = () => phase !== "saved" && showPrompt();
getElement("redo-last").onclick = redoLastRecording;
getElement("delete-last").onclick = deleteLastRecording;
getElement("replay-last").onclick = () => {
  pauseRound();
  const buttons = [dialog.createAction("Redo", redoLastRecording), dialog.createAction("Drop", deleteLastRecording)];
  dialog.showReplay(lastSaved.phrase, lastSaved.recording, buttons);
};
