// The Review screen: shows the cross-validation report and lists every recording.

import * as dialog from "./dialog.js";
import { createButton, createElement, createRowLabel, formatCount, getElement, renderChildren, retainRemovedItems, setText } from "./dom.js";
import { startRedoRound } from "./record.js";
import * as socket from "./socket.js";

function summarizeReport({ report, model }) {
  if (report) {
    const { recording_count, correct_count, rejected_count } = report;
    const errorCount = recording_count - correct_count - rejected_count;
    return (
      `In a check on ${formatCount(recording_count, "take")}, the reader got ${correct_count} right, was not sure of ` +
      `${rejected_count}, and got ${errorCount} wrong. Expect less on another day.`
    );
  }
  if (model.is_ready) return "Record another round, so that the reader can check itself.";
  return "Once the reader has learned, this shows how well it does.";
}

/** Returns the `[label, callback]` pairs of the actions on a recording. */
function getActions(phrase, recording) {
  const deleteRecording = () => socket.sendCommand("DeleteRecording", { phrase, recording });
  return [...(phrase ? [["Redo", () => startRedoRound(phrase, recording)]] : []), ["Drop", deleteRecording]];
}

function showReplay(phrase, recording) {
  dialog.showReplay(phrase, recording, getActions(phrase, recording).map((action) => dialog.createAction(...action)));
}

function createOutlierRow({ key, phrase, recording, reason, isRemoved }) {
  const actions = [["Replay", () => showReplay(phrase, recording)], ...getActions(phrase, recording)];
  const buttons = actions.map(([label, onclick]) =>
    createButton(label, onclick, {
      className: "text-button",
      "aria-label": `${label}: ${phrase}`,
      "aria-disabled": Boolean(isRemoved),
    }),
  );
  return createElement(
    "li",
    { className: isRemoved ? "row removed" : "row", "data-key": key },
    createRowLabel(phrase, `This take ${reason}.`),
    createElement("div", { className: "actions" }, ...buttons),
  );
}

function createPairRow(pair) {
  const [first, second] = pair.map((phrase) => createElement("bdi", {}, phrase));
  return createElement("li", {}, createElement("p", {}, "“", first, "” and “", second, "”"));
}

/** Renders the list `id` and its hint, whose text for an empty list is `emptyHint`. */
function renderSection(id, rows, hint, emptyHint) {
  setText(getElement(`${id}-hint`), rows.length ? hint : emptyHint);
  renderChildren(getElement(`${id}-list`), rows);
}

function createRecordingsRow({ text, recordings }, corrections) {
  const label = text || "Not speaking";
  const buttons = recordings.map((recording, index) => {
    const isCorrection = corrections.includes(recording);
    return createButton(`${index + 1}${isCorrection ? " ✎" : ""}`, () => showReplay(text, recording), {
      className: isCorrection ? "correction" : "",
      "aria-label": `Replay take ${index + 1} of ${label}${isCorrection ? ", a correction" : ""}`,
      "data-key": recording,
    });
  });
  const emptyNote = !recordings.length && createElement("small", {}, "Not recorded yet");
  const actions = createElement("div", { className: "actions" }, emptyNote, ...buttons);
  return createElement("li", { className: "row", "data-key": text }, createRowLabel(label), actions);
}

export function render(state) {
  const { report, corrections } = state;
  const entries = [...state.phrases, { text: "", recordings: state.non_speech_recordings }];
  const currentOutliers = state.outliers.map((outlier) => ({ ...outlier, key: `${outlier.phrase}/${outlier.recording}` }));
  const outliers = retainRemovedItems(getElement("outlier-list"), currentOutliers);
  setText(getElement("report-summary"), summarizeReport(state));
  getElement("pair-section").hidden = !report;
  getElement("outlier-section").hidden = !report && !outliers.length;
  renderSection(
    "pair",
    report?.confusable_pairs.map(createPairRow) ?? [],
    "These were taken for each other. Replace one of each pair with other words, or record more rounds.",
    "None were taken for each other.",
  );
  renderSection("outlier", outliers.map(createOutlierRow), "Watch these, and redo any that went wrong.", "None look wrong.");
  renderChildren(getElement("recording-list"), entries.map((entry) => createRecordingsRow(entry, corrections)));
}
