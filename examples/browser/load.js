// Starts Pyodide with Ingle installed.

const here = (path) => new URL(path, import.meta.url).href;

// Pyodide reports no progress, so fetch its files first. It then finds them in the cache.
async function download(sizes, report) {
  const total = Object.values(sizes).reduce((a, b) => a + b);
  let done = 0;
  await Promise.all(
    Object.keys(sizes).map(async (path) => {
      const response = await fetch(here(path));
      if (!response.ok) throw new Error(`${path}: ${response.status} ${response.statusText}`);
      const reader = response.body.getReader();
      for (let part = await reader.read(); !part.done; part = await reader.read()) {
        done += part.value.length;
        const megabytes = `${(done / 1e6).toFixed(1)} of ${(total / 1e6).toFixed(1)} MB`;
        report(`Downloading Python, NumPy and Ingle: ${megabytes}`, (0.6 * done) / total);
      }
    }),
  );
}

// `report` gets a description of the current step, and the fraction that is done.
export async function loadIngle(report = () => {}) {
  const sizes = await (await fetch(here("downloads.json"))).json();
  await download(sizes, report);
  report("Starting Python", 0.6);
  const { loadPyodide } = await import(here("pyodide/pyodide.mjs"));
  const pyodide = await loadPyodide();
  report("Installing NumPy and Ingle", 0.75);
  const wheels = Object.keys(sizes).filter((path) => path.endsWith(".whl"));
  await pyodide.loadPackage(wheels.map(here), { messageCallback() {} });
  return pyodide;
}
