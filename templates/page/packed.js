// Reads what remorapy/report/html/packing.py wrote.

const embedded = element => JSON.parse(element.querySelector("script").textContent);

async function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Response(stream).arrayBuffer();
}

/** A function from a row's number to its values. Unknown values are NaN. */
function unpack(packed) {
  return packed.row ??= inflate(packed.data).then(buffer => {
    const ends = new Float32Array(buffer, 0, 2 * packed.rows);
    const codes = new (packed.fine ? Uint16Array : Uint8Array)(buffer, ends.byteLength);
    const unknown = packed.fine ? 0xffff : 0xff, width = codes.length / packed.rows;
    return row => {
      const least = ends[row], range = ends[packed.rows + row] - least;
      return Array.from(codes.subarray(row * width, (row + 1) * width),
        code => code === unknown ? NaN : least + range * (code / (unknown - 1)) ** 2);
    };
  });
}

async function loadPlotly() {
  const pieces = document.getElementById("plotly").textContent.trim().split(" ");
  const source = new Blob(await Promise.all(pieces.map(inflate)), {type: "text/javascript;charset=utf-8"});
  const src = URL.createObjectURL(source);  // the browser then parses it on another thread
  await new Promise((onload, onerror) => document.head.append(make("script", {src, onload, onerror})));
}
