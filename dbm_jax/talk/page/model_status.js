// The sidebar card that shows whether the model is loading, training, stale or up to date.

import { getElement, setText } from "./dom.js";
import * as socket from "./socket.js";

function describeModel({ is_ready, is_loading, is_stale, training_progress, error }) {
  if (training_progress !== null) {
    return is_ready ? "Learning from the takes. You can talk meanwhile." : "Learning from the takes…";
  }
  if (is_loading) return "Getting the reader ready…";
  if (error) return `${is_ready ? "The reader is as it was. " : ""}Learning failed: ${error}`;
  return is_stale ? "The reader has not learned the latest takes." : "The reader is up to date.";
}

socket.on("state", ({ model }) => {
  const isTraining = model.training_progress !== null;
  getElement("model-card").hidden = !socket.hasPhraseRecordings();
  setText(getElement("model-status"), describeModel(model));
  getElement("training-progress").hidden = getElement("cancel-training").hidden = !isTraining;
  getElement("training-progress").value = model.training_progress ?? 0;
  getElement("start-training").hidden = isTraining || model.is_loading || !model.is_stale;
});

getElement("start-training").onclick = () => socket.sendCommand("StartTraining");
getElement("cancel-training").onclick = () => socket.sendCommand("CancelTraining");
