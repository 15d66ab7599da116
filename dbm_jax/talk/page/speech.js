// Text-to-speech with the browser's local voices, or with the server's if the browser has none.
// The browser's remote voices are never used, because they send the phrase over the internet.

import { setText } from "./dom.js";
import { showError } from "./notification.js";
import * as socket from "./socket.js";

const NO_VOICE_MESSAGE =
  "This browser has no voice that works on the device, so phrases are shown but not spoken. " +
  "Install eSpeak NG (espeak-ng), or add a voice in the computer's speech settings. Then reload this page.";
const NO_GESTURE_MESSAGE = "Tap anywhere once, so that the browser lets the page speak.";
const FAILURE_MESSAGE = "The voice could not say that. Choose another voice in Set up.";
const VOICE_LOAD_TIMEOUT_MS = 1000;
// Apple's novelty and legacy voices, such as "Bad News", which WebKit lists before the natural ones.
const NOVELTY_VOICE_URI = /com\.apple\.(speech\.synthesis|eloquence)\./;

const audio = new Audio();
let serverVoices = [];
let playbackQueue = Promise.resolve();
let playbackController = new AbortController();

export function listVoices() {
  const localVoices = (window.speechSynthesis?.getVoices() ?? []).filter((voice) => voice.localService);
  return localVoices.length ? localVoices : serverVoices;
}

/** Returns the locale of a language tag with its likely region, or `{}` if the tag is malformed. */
function parseLocale(tag) {
  try {
    return new Intl.Locale(tag.replaceAll("_", "-")).maximize();
  } catch {
    return {};
  }
}

/** Returns the configured voice, or else the best match for the browser's language. */
export function getVoice() {
  const { language, region } = parseLocale(navigator.language);
  // Each predicate breaks the ties of the previous ones. WebKit sets `default` on every voice.
  const predicates = [
    (voice) => voice.name === socket.state.settings.voice,
    (voice) => parseLocale(voice.lang).language === language,
    (voice) => voice.default,
    (voice) => !NOVELTY_VOICE_URI.test(voice.voiceURI),
    (voice) => voice.lang.toLowerCase() === navigator.language.toLowerCase(),
    (voice) => parseLocale(voice.lang).region === region,
  ];
  const keepMatches = (voices, predicate) => (voices.some(predicate) ? voices.filter(predicate) : voices);
  return predicates.reduce(keepMatches, listVoices())[0];
}

/** Queues `text` to be spoken after any earlier text. */
export function speak(text) {
  const voice = getVoice();
  if (serverVoices.includes(voice)) speakWithServerVoice(text, voice);
  else if (voice) speakWithBrowserVoice(text, voice);
}

/** Stops speaking, and discards the queued texts. */
export function cancel() {
  window.speechSynthesis?.cancel();
  playbackController.abort();
  playbackController = new AbortController();
  audio.pause();
}

function speakWithBrowserVoice(text, voice) {
  const utterance = Object.assign(new SpeechSynthesisUtterance(text), { voice, lang: voice.lang });
  utterance.onerror = ({ error }) => {
    if (["canceled", "interrupted"].includes(error)) return;
    showError(error === "not-allowed" ? NO_GESTURE_MESSAGE : FAILURE_MESSAGE);
  };
  speechSynthesis.speak(utterance);
}

function speakWithServerVoice(text, voice) {
  const { signal } = playbackController;
  playbackQueue = playbackQueue
    .then(() => playAudio(`speech?${new URLSearchParams({ text, voice: voice.name })}`, signal))
    .catch(({ name }) => signal.aborted || showError(name === "NotAllowedError" ? NO_GESTURE_MESSAGE : FAILURE_MESSAGE));
}

/** Plays the audio file at `url`, and resolves when it ends or is paused. */
async function playAudio(url, signal) {
  const response = await fetch(url, { signal });
  if (!response.ok) throw new Error(await response.text());
  const blob = await response.blob();
  signal.throwIfAborted();
  URL.revokeObjectURL(audio.src);
  audio.src = URL.createObjectURL(blob);
  await new Promise((resolve, reject) => {
    Object.assign(audio, { onended: resolve, onpause: resolve, onerror: reject });
    audio.play().catch(reject);
  });
}

function renderNoVoiceBanners() {
  for (const banner of document.querySelectorAll(".no-voice")) {
    setText(banner, NO_VOICE_MESSAGE);
    banner.hidden = listVoices().length > 0;
  }
}

async function loadServerVoices() {
  serverVoices = await fetch("voices")
    .then((response) => response.json())
    .catch(() => []);
  if (serverVoices.length) window.speechSynthesis?.dispatchEvent(new Event("voiceschanged"));
  setTimeout(renderNoVoiceBanners, VOICE_LOAD_TIMEOUT_MS);
}

window.speechSynthesis?.addEventListener("voiceschanged", renderNoVoiceBanners);
listVoices(); // The first call makes the browser load its voices.
loadServerVoices();
