// The charts of metrics: what remorapy/report/html/timeline.py and overlay.py describe.

const MOST_LINES = 8, MOST_ROWS = 256, MOST_NODE_ROWS = 86;
const DASHES = ["solid", "dash", "dot"];
const COMBINED = {sum: "total", mean: "mean", max: "highest"};

const edgesOf = ({factor}) => [...axis.edges_s.slice(0, -1).filter((_, bin) => bin % factor === 0), axis.end_s];
const shownNode = () => axis.nodes.length === 1 ? 0 : view.node;
const instanceName = (chart, name) => /^\d+$/.test(name) ? `${chart.per} ${name}` : name;

async function nodeLine(chart, node) {
  const row = (await unpack(chart.nodes))(node), edges_s = edgesOf(chart.nodes), bins = edges_s.length - 1;
  const [values, high, low] = [0, 1, 2].map(plane => row.slice(plane * bins, (plane + 1) * bins));
  return {edges_s, values, high, low: low.length ? low : values, rough: !chart.nodes.fine};
}

/** The instances of one node, or with null of all. */
async function instanceLines(chart, node) {
  if (!chart.instances) return [];
  const row = await unpack(chart.instances), edges_s = edgesOf(chart.instances);
  return chart.instances.names
    .flatMap(([owner, names]) => names.map(name => ({owner, name})))
    .flatMap(({owner, name}, index) => node !== null && owner !== node ? [] : [{
      name: (node === null ? `${axis.nodes[owner]} ` : "") + instanceName(chart, name), edges_s, values: row(index),
    }]);
}

function figuresOf({mean, peak: [node, peak], unit}) {
  const where = axis.nodes.length > 1 ? ` on ${clipped(axis.nodes[node], 16)}` : "";
  return `mean ${quantity(mean, unit)} · peak ${quantity(peak, unit)}${where}`;
}

/** What a node's line is made of, where the instances have no lines of their own. */
function instancesNote({per, only, combine}) {
  if (!per) return [];
  return [{name: only === null ? `A node is the ${COMBINED[combine]} of its ${per}s.` : `${per}: ${only}`}];
}

async function allNodes(chart) {
  const row = await unpack(chart.band), edges_s = axis.edges_s, color = hue(0);
  const apart = chart.outliers.map(([node, mean], i) => ({
    name: `outlier ${axis.nodes[node]} (mean ${quantity(mean, chart.unit)})`,
    node, color: hue(i + 1), edges_s, values: row(3 + i), width: 1.3,
  }));
  const drawn = lineChart([
    {name: "min to max", color, edges_s, low: row(0), high: row(2)},
    {name: "mean of nodes", color, edges_s, values: row(1)},
    ...apart,
  ], chart.unit, chart.limit);
  const others = chart.outlier_count - apart.length;
  if (others) drawn.key.splice(2 + apart.length, 0, {name: `and ${others} more`});
  drawn.key.push(...instancesNote(chart));
  return {...drawn, figures: figuresOf(chart)};
}

async function oneNode(chart, node) {
  const own = await nodeLine(chart, node), several = axis.nodes.length > 1, color = hue(0);
  // Of many instances, the busiest.
  const all = await instanceLines(chart, node), busiest = [...all].sort((a, b) => greatest(b.values) - greatest(a.values));
  const instances = all.filter(line => busiest.indexOf(line) < MOST_LINES);
  const lines = instances.map((line, i) => ({...line, color: hue(1 + i % 7), width: 1.2, dash: DASHES[Math.floor(i / 7)]}));
  const name = all.length ? `${COMBINED[chart.combine]} of ${all.length}` : several ? axis.nodes[node] : "mean";
  const top = greatest(own.high);
  if (own.high.some((high, bin) => high - own.low[bin] > 0.03 * top)) {
    lines.unshift({...own, values: null, name: own.rough ? "peaks" : "min to max", color});
  }
  if (several) {
    const values = (await unpack(chart.band))(1);
    lines.unshift({name: "mean of nodes", color: colour("muted"), edges_s: axis.edges_s, values, width: 1.2, dash: "dot"});
  }
  lines.splice(lines.length - instances.length, 0, {...own, name, color});
  const drawn = lineChart(lines, chart.unit, chart.limit);
  if (!all.length) drawn.key.push(...instancesNote(chart));
  const there = Number.isFinite(top) ? `peak ${quantity(top, chart.unit)}` : "not measured";
  return {...drawn, figures: several ? `${axis.nodes[node]}: ${there}` : figuresOf(chart)};
}

KINDS.metric = chart => shownNode() === null ? allNodes(chart) : oneNode(chart, shownNode());

/** A heat map with a row for each node. Where rows are too many, the odd ones must not vanish. */
function nodeMap(rows, x, unit, xaxis) {
  const group = Math.ceil(rows.length / MOST_NODE_ROWS), nodes = [];
  const typical = rows[0].map((_, column) => average(rows.map(row => row[column])));
  const oddness = rows.map(row => average(row.map((value, column) => Math.abs(value - typical[column]))) || 0);
  for (let first = 0; first < rows.length; first += group) {
    const members = oddness.slice(first, first + group);
    nodes.push(first + members.indexOf(Math.max(...members)));
  }
  const drawn = heatMap(nodes.map(node => axis.nodes[node]), x, nodes.map(node => rows[node]), unit, xaxis);
  if (view.node !== null) {
    const y = Math.floor(view.node / group), line = {color: hue(1), width: 1.5};
    drawn.layout.shapes = [{type: "rect", xref: "paper", x0: 0, x1: 1, y0: y - 0.5, y1: y + 0.5, line}];
  }
  const key = group > 1 ? [{name: `Of every ${group} nodes, the one least like the rest is shown.`}] : [];
  return {...drawn, key, onClick: point => selector && choose(nodes[point.y] === view.node ? null : nodes[point.y])};
}

KINDS.map = async chart => {
  const node = shownNode(), lines = await instanceLines(chart, node);
  if (lines.length && (node !== null || lines.length <= MOST_ROWS)) {
    const drawn = heatMap(lines.map(line => line.name), lines[0].edges_s, lines.map(line => line.values), chart.unit);
    return overTime({...drawn, figures: view.node === null ? "" : axis.nodes[node]});
  }
  const row = await unpack(chart.instance_means), names = chart.instance_means.names.map(literal);
  const drawn = nodeMap(axis.nodes.map((_, node) => row(node)), names, chart.unit, categories(chart.per));
  const more = chart.instances ? "; choose a node to see them over time" : "";
  return {...drawn, figures: `means over the whole run${more}`};
};

KINDS.nodes = async (_, element) => {
  const charts = figures.map(figure => figure.chart).filter(chart => chart.nodes);
  let choice = element.querySelector("select");
  if (!choice) {
    const options = charts.map((chart, i) => new Option(chart.title + (chart.scope === "node" ? " (node-wide)" : ""), i));
    choice = make("select", {ariaLabel: "Metric", onchange: redraw}, ...options);
    element.querySelector("h4").after(choice);
  }
  const chart = charts[choice.value], lines = await Promise.all(axis.nodes.map((_, node) => nodeLine(chart, node)));
  return overTime({...nodeMap(lines.map(line => line.values), lines[0].edges_s, chart.unit), title: chart.title});
};

KINDS.runs = async chart => {
  const lines = [];
  for (const {run, name, packed} of chart.runs) {
    const row = await unpack(packed), color = hue(run), edges_s = axis.edges_of_runs_s[run];
    if (packed.rows > 1) lines.unshift({name: `${name}, min to max`, color, edges_s, low: row(1), high: row(2)});
    lines.push({name, color, edges_s, values: row(0), dash: DASHES[Math.floor(run / 8) % 3]});
  }
  const key = lines.filter(line => line.values).map(({name, color, dash}) => ({name, color, shape: dash}));
  return {...lineChart(lines, chart.unit), key, figures: chart.across};
};
