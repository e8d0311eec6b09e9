// What the whole page shares: the zoom, the chosen node and the theme.

const root = document.documentElement;
const axis = {nodes: [], phases: [], alerts: [], ...embedded(document.getElementById("axis"))};
const selector = document.getElementById("node");
const view = {range_s: null, node: null, width_px: 0};  // the width is that of the plot being drawn

/** An element. Strings become text, never markup. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function zoom(range_s) {
  view.range_s = range_s;
  document.getElementById("unzoom").hidden = !range_s;
  redraw();
}

function choose(node) {
  view.node = node;
  selector.value = node ?? "";
  redraw();
}

function nodeButton(node, ...children) {
  return make("button", {className: "link", onclick: () => choose(node)}, ...children);
}

function setTheme(dark) {
  root.dataset.theme = dark ? "dark" : "light";
  redraw();
}

function start() {
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  setTheme(prefersDark.matches);
  prefersDark.onchange = () => setTheme(prefersDark.matches);
  document.getElementById("theme").onclick = () => setTheme(root.dataset.theme !== "dark");
  document.getElementById("unzoom").onclick = () => zoom(null);
  for (const heading of document.querySelectorAll("section > h2")) {
    const link = make("a", {href: `#${heading.parentNode.id}`}, heading.textContent);
    document.querySelector("nav").append(link);
  }
  if (selector) {
    axis.nodes.forEach((name, node) => selector.add(new Option(name, node)));
    selector.onchange = () => choose(selector.value ? +selector.value : null);
  }
  document.querySelectorAll("div.table").forEach(showTable);
  startCharts();
}
