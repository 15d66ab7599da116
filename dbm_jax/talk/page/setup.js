// The Set up screen: camera, voice and switch settings, and "Delete everything".

import * as camera from "./camera.js";
import * as dialog from "./dialog.js";
import { createElement, getElement, renderChildren, setText } from "./dom.js";
import { showNotification } from "./notification.js";
import * as socket from "./socket.js";
import * as speech from "./speech.js";

function renderOptions(select, names, selectedName, emptyLabel) {
  renderChildren(select, (names.length ? names : [emptyLabel]).map((name) => new Option(name, name)));
  select.disabled = !names.length;
  if (names.includes(selectedName)) select.value = selectedName;
}

async function renderCameras() {
  const labels = (await camera.listDevices()).map(({ label }) => label);
  renderOptions(getElement("camera-select"), labels, camera.getLabel(), "No camera yet");
}

function renderVoices() {
  if (!socket.state) return;
  const names = speech.listVoices().map(({ name }) => name);
  renderOptions(getElement("voice-select"), names, speech.getVoice()?.name, "No voice");
  getElement("test-voice").disabled = !names.length;
}

function confirmDeleteAll() {
  const text =
    "This deletes every phrase, every take that this page recorded, “Recently deleted” and the " +
    "reader. It cannot be undone. Files that were put in the folder in any other way stay there.";
  dialog.confirm("Delete everything?", text, ["Keep it all", "Delete everything"], () => socket.sendCommand("DeleteAll"));
}

function setScanInterval(seconds) {
  const applySetting = () => socket.updateSettings({ scan_seconds: seconds });
  if (seconds || !socket.state.settings.scan_seconds) return applySetting();
  render(socket.state);
  const text = "The switch will stop working here. Someone with a mouse or a keyboard must turn it on again.";
  dialog.confirm("Turn off the switch?", text, ["Keep it on", "Turn it off"], applySetting);
}

function reportDeletion({ remaining_names }) {
  if (!remaining_names.length) return showNotification("Everything has been deleted.");
  const text =
    "The page has deleted the phrases and its own files. What is listed here stays, because the " +
    "page did not make it, it has been changed since, or it is a link. You can find it in ";
  const items = remaining_names.map((name) => createElement("li", {}, createElement("bdi", {}, name)));
  const body = createElement(
    "div",
    {},
    createElement("p", {}, text, createElement("code", {}, socket.state.directory), "."),
    createElement("ul", {}, ...items),
  );
  dialog.show("Some files were left", body, [dialog.createAction("Close", null, { className: "primary" })]);
}

export function render({ settings, directory, non_speech_recordings }) {
  renderVoices();
  getElement("scan-interval-select").value = settings.scan_seconds;
  getElement("debounce-select").value = settings.debounce_seconds;
  getElement("mouth-only").checked = settings.mouth_only;
  getElement("mouth-only").disabled = non_speech_recordings.length || socket.hasPhraseRecordings();
  setText(getElement("directory"), directory);
}

document.addEventListener("camerachange", renderCameras);
window.speechSynthesis?.addEventListener("voiceschanged", renderVoices);
socket.on("all_deleted", reportDeletion);

getElement("camera-select").onchange = ({ target }) => {
  socket.updateSettings({ camera: target.value });
  camera.open(target.value);
};
getElement("voice-select").onchange = ({ target }) => socket.updateSettings({ voice: target.value });
getElement("test-voice").onclick = () => speech.speak(socket.state.phrases[0]?.text ?? "This is my voice.");
getElement("scan-interval-select").onchange = ({ target }) => setScanInterval(+target.value);
getElement("debounce-select").onchange = ({ target }) => socket.updateSettings({ debounce_seconds: +target.value });
getElement("mouth-only").onchange = ({ target }) => socket.updateSettings({ mouth_only: target.checked });
getElement("delete-all").onclick = confirmDeleteAll;
