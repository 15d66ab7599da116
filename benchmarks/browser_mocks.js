// Mocks of the camera, which plays given videos, and of speech synthesis, which logs its calls.
// It also counts the frames that the page sends.

(() => {
  const CAMERA_FPS = 30;
  const canvas = document.createElement("canvas");
  let currentVideo;
  let drawTimer;

  async function loadVideo(base64) {
    const video = Object.assign(document.createElement("video"), { muted: true });
    const bytes = Uint8Array.fromBase64(base64);
    video.src = URL.createObjectURL(new Blob([bytes], { type: "video/mp4" }));
    await new Promise((resolve) => (video.oncanplaythrough = resolve));
    return video;
  }

  const dispatchSpace = (type) => document.body.dispatchEvent(new KeyboardEvent(type, { key: " ", bubbles: true }));

  /** Plays a video to its end and returns its start time. Space is held for the first `holdSeconds`. */
  window.playVideo = async (base64, holdSeconds = 0) => {
    const video = await loadVideo(base64);
    const ended = new Promise((resolve) => (video.onended = resolve));
    await video.play();
    const startTime = performance.now() - 1000 * video.currentTime;
    if (currentVideo) URL.revokeObjectURL(currentVideo.src);
    currentVideo = video;
    if (holdSeconds) {
      dispatchSpace("keydown");
      setTimeout(() => {
        window.keyUpTime = performance.now();
        dispatchSpace("keyup");
      }, 1000 * holdSeconds);
    }
    await ended;
    return startTime;
  };

  navigator.mediaDevices.getUserMedia = async (constraints) => {
    window.cameraConstraints = constraints;
    if (window.cameraErrorName) throw new DOMException("", window.cameraErrorName);
    if (!currentVideo) await window.playVideo(window.idleVideo);
    const [width, height] = window.cameraSize ?? [currentVideo.videoWidth, currentVideo.videoHeight];
    const context = Object.assign(canvas, { width, height }).getContext("2d");
    const scaledWidth = (height * currentVideo.videoWidth) / currentVideo.videoHeight;
    clearInterval(drawTimer);
    drawTimer = setInterval(
      () => context.drawImage(currentVideo, (width - scaledWidth) / 2, 0, scaledWidth, height),
      1000 / CAMERA_FPS,
    );
    return (window.cameraStream = canvas.captureStream());
  };

  window.sentFrameCount = 0;
  const send = WebSocket.prototype.send;
  WebSocket.prototype.send = function (message) {
    window.sentFrameCount += typeof message !== "string";
    send.call(this, message);
  };

  window.speechLog = [];
  window.voices = [
    { name: "Remote voice", lang: "en-US", localService: false, default: true },
    { name: "Local voice", lang: "en-US", localService: true },
  ];
  window.SpeechSynthesisUtterance = function (text) {
    this.text = text;
  };
  speechSynthesis.getVoices = () => window.voices;
  speechSynthesis.speak = ({ text, voice }) =>
    window.speechLog.push({ text, voice: voice.name, time: performance.now() });
})();
