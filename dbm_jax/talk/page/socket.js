// The WebSocket to the server, which owns all persistent state. messages.py defines the commands.

const REPLACED_CLOSE_CODE = 4000;
const EXPIRED_TOKEN_STATUS = 403;
const RECONNECT_DELAY_MS = 1500;
// Backpressure: new frames are dropped while this many await a "frame_status" event.
const MAX_PENDING_FRAMES = 6;

const listeners = {};
let socket;
let pendingFrameCount = 0;

/** The latest "state" event. */
export let state;

/** Registers a listener for a server event type, or for "disconnected". */
export function on(type, listener) {
  (listeners[type] ??= []).push(listener);
}

const emit = (type, event) => listeners[type]?.forEach((listener) => listener(event));
const isOpen = () => socket?.readyState === WebSocket.OPEN;

export function connect() {
  socket = new WebSocket(new URL("socket", location.href.replace(/^http/, "ws")));
  pendingFrameCount = 0;
  socket.onmessage = ({ data }) => {
    const event = JSON.parse(data);
    if (event.type === "state") state = event;
    if (event.type === "frame_status") pendingFrameCount -= 1;
    emit(event.type, event);
  };
  socket.onclose = ({ code }) => {
    const isReplaced = code === REPLACED_CLOSE_CODE;
    emit("disconnected", { isReplaced });
    if (!isReplaced) setTimeout(reconnect, RECONNECT_DELAY_MS);
  };
}

/**
 * Connects once an HTTP request shows that the server accepts this tab's token. Browsers back off
 * after each failed WebSocket handshake, which would delay a new tab that has a valid token.
 */
async function reconnect() {
  const response = await fetch(".", { method: "HEAD" }).catch(() => null);
  if (response?.ok) connect();
  else if (response?.status !== EXPIRED_TOKEN_STATUS) setTimeout(reconnect, RECONNECT_DELAY_MS);
}

export function sendCommand(type, fields = {}) {
  const replaceLoneSurrogates = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
  if (isOpen()) socket.send(JSON.stringify({ type, ...fields }, replaceLoneSurrogates));
}

export const updateSettings = (changes) => sendCommand("UpdateSettings", { changes });
export const setCapture = (mode, phrase = null) => sendCommand("SetCapture", { mode, phrase });
export const hasPhraseRecordings = () => state.phrases.some(({ recordings }) => recordings.length);
export const canSendFrame = () => isOpen() && pendingFrameCount < MAX_PENDING_FRAMES;

export function sendFrame(bytes) {
  pendingFrameCount += 1;
  socket.send(bytes);
}
