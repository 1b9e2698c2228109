// A text box with Python's colours, that keeps the indentation and runs on Ctrl+Enter.

const KEYWORDS = `and as assert async await break class continue def del elif else except False
  finally for from if import in is lambda None not or pass raise return True try while with yield`;
const TOKENS = new RegExp(
  [
    "(?<comment>#.*)",
    `(?<string>"""[^]*?"""|"[^"\\n]*"|'[^'\\n]*')`,
    `(?<keyword>^@[\\w.]+|\\b(?:${KEYWORDS.split(/\s+/).join("|")})\\b)`,
    "(?<number>\\b\\d[\\d_.]*(?:e-?\\d+)?)",
    "\\w+|[^]",
  ].join("|"),
  "gm",
);

function coloured({ 0: text, groups }) {
  const className = Object.keys(groups).find((name) => groups[name]);
  if (!className) return text;
  return Object.assign(document.createElement("span"), { className, textContent: text });
}

// Returns a function that sets the text.
export function attachEditor(box, colours, run) {
  box.onscroll = () => colours.scrollTo(box.scrollLeft, box.scrollTop);
  box.oninput = () => {
    const copy = new DocumentFragment();
    for (const token of `${box.value}\n`.matchAll(TOKENS)) copy.append(coloured(token));
    colours.replaceChildren(copy);
    box.onscroll();
  };
  box.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) return run();
    const line = box.value.slice(0, box.selectionStart).split("\n").at(-1);
    const indent = line.match(/^ */)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
    document.execCommand("insertText", false, `\n${indent}`); // This one can be undone.
  };
  return (text) => {
    box.value = text;
    box.oninput();
  };
}
