// The page. Python runs in a worker, so that nothing it does can freeze this thread.

import { Curve } from "./curve.js";
import { attachEditor } from "./editor.js";
import { paintLandscape, paintPhoto } from "./target.js";

const element = (id) => document.getElementById(id);
const curve = new Curve(element("curve"));
const picture = element("picture").getContext("bitmaprenderer");
const target = element("target").getContext("2d", { willReadFrequently: true });
const example = await (await fetch("program.py")).text();
const setCode = attachEditor(element("code"), element("colours"), run);
const MOST_OUTPUT_LINES = 500;
const PATIENCE_MS = 5000;

let worker, watchdog, image;
let state = "loading"; // Or "idle", "running", "stopping" or "broken".
let wantsRun = true;
let recent = [];

function setState(next, status) {
  state = next;
  element("status").textContent = status;
  element("stop").disabled = state !== "running";
  if (state === "idle" && wantsRun) run();
}

function run() {
  wantsRun = state !== "idle";
  if (state === "broken") return startWorker();
  if (wantsRun) return stop();
  curve.clear();
  recent = [];
  element("output").replaceChildren();
  for (const id of ["loss", "step", "rate"]) element(id).textContent = "–";
  worker.postMessage({ code: element("code").value, image });
  setState("running", "Running");
}

// A program stops at its next `await`. If it doesn't reach one, Python is started afresh.
function stop() {
  if (state !== "running") return;
  worker.postMessage({ stop: true });
  setState("stopping", "Stopping");
  watchdog = setTimeout(startWorker, PATIENCE_MS);
}

function print(text, className = "") {
  const output = element("output");
  output.append(Object.assign(document.createElement("div"), { textContent: text, className }));
  if (output.childElementCount > MOST_OUTPUT_LINES) output.firstChild.remove();
  requestAnimationFrame(() => (output.scrollTop = output.scrollHeight));
}

const handlers = {
  progress({ text, fraction }) {
    element("loading").hidden = false;
    element("stage").textContent = text;
    element("progress").value = fraction;
  },
  ready({ name, notice }) {
    element("device").textContent = name;
    element("device").dataset.kind = notice ? "flex" : "gpu";
    element("notice").textContent = notice;
    element("notice").hidden = !notice;
    handlers.progress({ text: "Running the first steps", fraction: 0.95 });
    element("loading").hidden = !wantsRun;
    setState("idle", "Ready");
  },
  draw({ bitmap }) {
    element("loading").hidden = true;
    picture.transferFromImageBitmap(bitmap);
  },
  plot({ step, loss }) {
    curve.add(step, loss);
    recent = [...recent.slice(-25), { step, time: performance.now() }];
    const rate = (1000 * (step - recent[0].step)) / (recent.at(-1).time - recent[0].time);
    element("loss").textContent = loss.toPrecision(3);
    element("step").textContent = step.toLocaleString("en");
    element("rate").textContent = Number.isFinite(rate) ? rate.toFixed(rate < 10 ? 1 : 0) : "–";
  },
  print: ({ text }) => print(text),
  ended({ status, error }) {
    clearTimeout(watchdog);
    element("loading").hidden = true;
    if (error) print(error, "error");
    setState("idle", status);
  },
  broken({ error }) {
    clearTimeout(watchdog);
    element("loading").hidden = true;
    element("notice").textContent = `Python has stopped: ${error}. Press Run to start it again.`;
    element("notice").hidden = false;
    setState("broken", "Failed");
  },
};

function startWorker() {
  worker?.terminate();
  worker = new Worker("worker.js", { type: "module" });
  worker.onmessage = ({ data }) => handlers[data.type](data);
  worker.onerror = (event) => handlers.broken({ error: event.message ?? "its script didn't load" });
  setState("loading", "Loading");
}

element("run").onclick = run;
element("stop").onclick = stop;
element("reset").onclick = () => setCode(example);
element("choose").onclick = () => element("file").click();
element("file").onchange = async ({ target: { files } }) => {
  if (!files.length) return;
  try {
    image = paintPhoto(target, await createImageBitmap(files[0]));
    run();
  } catch {
    print(`${files[0].name} isn't a picture that this browser can read`, "error");
  }
};

image = paintLandscape(target);
target.canvas.oncontextrestored = () => target.putImageData(image, 0, 0);
setCode(example);
startWorker();
