// Runs the stage that the URL names, and posts its output and its status to the server.

let sending = Promise.resolve();
const send = (message) => {
  sending = sending.then(() => fetch("/", { method: "POST", body: JSON.stringify(message) }));
};

const inWorker = (stage) =>
  new Promise((resolve, reject) => {
    const worker = new Worker("worker.js", { type: "module" });
    worker.onerror = (event) => reject(new Error(event.message));
    worker.onmessage = ({ data }) => ("status" in data ? resolve(data.status) : send(data));
    worker.postMessage(stage);
  });

// Uses the demo as a visitor would.
async function demo(hasWebGpu) {
  const frame = Object.assign(document.createElement("iframe"), { src: "../", width: 1200 });
  await new Promise((resolve) => (document.body.appendChild(frame).onload = resolve));
  const element = (id) => frame.contentDocument.getElementById(id);
  const text = (id) => element(id).textContent;
  const until = async (what, holds) => {
    for (let tries = 0; !holds(); tries++) {
      if (tries > 3000) throw new Error(`never true: ${what}\n${text("status")}\n${text("output")}`);
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
    send({ text: `${what}\n` });
  };
  const run = (code) => {
    element("code").value = code;
    element("run").click();
  };
  const colours = () => {
    const copy = new OffscreenCanvas(32, 32).getContext("2d");
    copy.drawImage(element("picture"), 0, 0, 32, 32);
    return new Set(new Uint32Array(copy.getImageData(0, 0, 32, 32).data.buffer)).size;
  };

  await until("it trains", () => Number(text("loss")) > 0);
  const first = Number(text("loss"));
  await until("the loss falls", () => Number(text("loss")) < first / 2);
  await until("it draws the picture", () => colours() > 100);
  await until("it names the device", () => text("device").includes(hasWebGpu ? "WebGPU" : "flex"));
  await until("the notice is right", () => element("notice").hidden === hasWebGpu);
  run("print('<b>' * 2)\n1 / 0");
  await until("it shows output and errors", () => /<b><b>[^]*line 2[^]*ZeroDiv/.test(text("output")));
  if (hasWebGpu) return 0;
  run("print('looping')\nwhile True: pass");
  await until("a loop starts", () => text("output").includes("looping"));
  run("print(6 * 7)");
  await until("the next run replaces it", () => text("output").trim() === "42");
  return 0;
}

const stage = location.search.slice(1);
try {
  send({ status: await (stage.startsWith("demo") ? demo(stage === "demo") : inWorker(stage)) });
} catch (error) {
  send({ text: `${error.stack}\n` });
  send({ status: 1 });
}
