import { loadIngle } from "../load.js";

async function run(stage) {
  if (stage === "without-jspi") {
    delete WebAssembly.Suspending;
    delete WebAssembly.promising;
  }
  const pyodide = await loadIngle();
  const decoder = new TextDecoder();
  const write = (bytes) => {
    postMessage({ text: decoder.decode(bytes, { stream: true }) });
    return bytes.length;
  };
  pyodide.setStdout({ write });
  pyodide.setStderr({ write });
  const plan = await (await fetch("plan.json")).json();
  const wheels = plan.wheels.map((name) => new URL(name, import.meta.url).href);
  await pyodide.loadPackage(wheels, { messageCallback() {} });
  pyodide.unpackArchive(await (await fetch("tests.zip")).arrayBuffer(), "zip");
  pyodide.pyimport("os").environ.update(pyodide.toPy(plan.environment));
  if (stage === "without-jspi") {
    await pyodide.pyimport("tests.platforms.without_jspi").main();
    return 0;
  }
  const options = ["-q", "--capture=sys", "--tb=short", "-p", "no:faulthandler", "--assert=plain"];
  pyodide.globals.set("arguments", pyodide.toPy([...options, ...plan.arguments]));
  return await pyodide.runPythonAsync("import pytest; int(pytest.main(arguments))");
}

onmessage = async ({ data }) => {
  try {
    postMessage({ status: await run(data) });
  } catch (error) {
    postMessage({ text: `${error.stack}\n` });
    postMessage({ status: 1 });
  }
};
