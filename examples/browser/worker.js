// Runs Python. `page.py` is the other half.

import { loadIngle } from "./load.js";
import { canPaint, painter } from "./painter.js";

const send = (type, fields, ...transfer) => postMessage({ type, ...fields }, transfer);
const report = (text, fraction) => send("progress", { text, fraction });
const fail = (error) => send("broken", { error: error.message.trim().split("\n").at(-1) });

// A program that prints without end mustn't flood the page.
let second, printed;
function print(text) {
  const now = Math.floor(performance.now() / 1000);
  printed = now === second ? printed + 1 : 0;
  second = now;
  if (printed <= 300) send("print", { text: printed < 300 ? text : "… (too fast to show)" });
}

try {
  const pyodide = await loadIngle(report);
  pyodide.setStdout({ batched: print });
  pyodide.setStderr({ batched: print });
  pyodide.registerJsModule("worker", {
    painter,
    can_paint: await canPaint(),
    plot: (step, loss) => send("plot", { step, loss }),
    draw: (bitmap) => send("draw", { bitmap }, bitmap),
    bitmap: (bytes, width) => createImageBitmap(new ImageData(new Uint8ClampedArray(bytes), width)),
    ended: (status, error) => send("ended", { status, error }),
    ready: (name, notice) => send("ready", { name, notice }),
  });
  report("Importing Ingle", 0.85);
  pyodide.FS.writeFile("page.py", await (await fetch("page.py")).text());
  const page = pyodide.pyimport("page");
  onmessage = ({ data }) => (data.stop ? page.stop() : page.run(data.code, data.image).catch(fail));
  await page.open_device();
} catch (error) {
  fail(error);
}
