// Where the item comes from: the camera, files, or what is typed.
import { $, handler } from "./dom.js";

const TYPED = { text: "Text", code: "Code", table: "A row, as a JSON object", vector: "A vector, as a JSON list" };
const [video, preview, file, typed] = ["video", ".frame img", "#file", "#typed textarea"].map($);
let kind, stops = 0, facing = "user";

/** The gate's key is not told the kind, so it gets both ways. */
export function setKind(name) {
  kind = name;
  $("#picture").hidden = kind in TYPED;
  $("#typed").hidden = Boolean(kind) && !(kind in TYPED);
  $("#typed span").textContent = TYPED[kind] ?? "Or a text, row or vector";
  typed.rows = kind ? 8 : 1;
}

/** The body of a request, with the item and these options. */
export async function withItem(options, several = false) {
  if (kind in TYPED || (!kind && typed.value.trim())) return { item: typed.value, ...options };
  const pictures = video.srcObject ? [await snapshot()] : [...file.files].slice(0, several ? undefined : 1);
  if (!pictures.length) throw new Error("Turn the camera on, or choose a file.");
  const form = new FormData();
  for (const picture of pictures) form.append("item", picture);
  for (const [name, value] of Object.entries(options)) {
    if (value !== undefined) form.append(name, typeof value === "object" ? JSON.stringify(value) : value);
  }
  return form;
}

export function stopCamera() {
  stops++;
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  show();
}

/** The camera stays as it is. */
export function clear() {
  file.value = typed.value = "";
  show();
}

async function startCamera() {
  if (!navigator.mediaDevices) throw new Error("A browser allows the camera only over HTTPS. Serve with --cert and --key.");
  stopCamera();
  const before = stops;
  const stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: facing, width: { ideal: 1280 } } });
  if (stops !== before) return stream.getTracks().forEach((track) => track.stop());
  video.srcObject = stream;
  show();
  await video.play();
}

function snapshot() {
  if (!video.videoWidth) throw new Error("The camera is still starting.");
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return canvas.convertToBlob({ type: "image/jpeg", quality: 0.92 });
}

function show() {
  const isLive = Boolean(video.srcObject), [chosen] = file.files;
  URL.revokeObjectURL(preview.src);
  chosen ? (preview.src = URL.createObjectURL(chosen)) : preview.removeAttribute("src");
  video.hidden = $("#flip").hidden = !isLive;
  preview.hidden = isLive || !chosen;
  $(".frame .hint").hidden = isLive || Boolean(chosen);
  $("#camera").textContent = isLive ? "Stop the camera" : "Use the camera";
}

file.onchange = stopCamera;
$("#camera").onclick = handler(() => (video.srcObject ? stopCamera() : startCamera()));
$("#flip").onclick = handler(() => {
  facing = facing === "user" ? "environment" : "user";
  return startCamera();
});
