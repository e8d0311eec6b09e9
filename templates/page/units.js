// Quantities as people read them.

const NUMBERS = new Intl.NumberFormat("en-US", {maximumFractionDigits: 9});

const number = (value, digits) =>
  NUMBERS.format(Math.abs(value) >= 10 ** digits ? Math.round(value) : +value.toPrecision(digits));

const steps = (base, names) => names.map((name, power) => [base ** power, name]);
const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
const SCALES = new Map(Object.entries({
  "B": steps(1024, BYTES.map(name => ` ${name}`)),
  "B/s": steps(1024, BYTES.map(name => ` ${name}/s`)),
  "Hz": steps(1000, [" Hz", " kHz", " MHz", " GHz"]),
  "W": steps(1000, [" W", " kW", " MW"]),
  "J": steps(1000, [" J", " kJ", " MJ", " GJ"]),
  "1/s": steps(1000, ["/s", "k/s", "M/s", "G/s"]),
  "FLOP/s": steps(1000, ["", "k", "M", "G", "T", "P", "E"].map(prefix => ` ${prefix}FLOP/s`)),
  "s": [[1e-6, " µs"], [1e-3, " ms"], [1, " s"], [60, " min", 120], [3600, " h", 7200]],
  "ratio": [[0.01, "%"]],
  "C": [[1, " °C"]],
  "count": [[1, ""]],
}));

/** The multiple of `unit` that suits values of this size. */
function scaleOf(size, unit) {
  const scales = SCALES.get(unit) ?? [[1, ` ${unit}`]];
  const [divisor, suffix] =
    scales.findLast(([divisor, , from]) => (Math.abs(size) || 1) >= (from ?? divisor)) ?? scales[0];
  return {divisor, suffix};
}

function quantity(value, unit, digits = 3) {
  if (!Number.isFinite(value)) return "–";
  if (unit === "ratio") value = +value.toFixed(4);
  if (unit === "cores") value = +value.toFixed(2);
  const {divisor, suffix} = scaleOf(value, unit);
  const text = number(value / divisor, digits);
  return text + (text === "1" && unit === "cores" ? " core" : suffix);
}
