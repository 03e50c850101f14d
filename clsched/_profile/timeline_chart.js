// The canvas: what is in view, where an item lies, and how it is drawn.

const canvas = $("timeline"), pen = canvas.getContext("2d"), scroller = $("lanes");
const FONT = "11px ui-monospace, monospace", INK = "#1c2330", QUIET = "#525c70";
const FADED = {name: "", sort: "faded", colour: "#dfe3ea", order: Infinity};
const AXIS = 22, SHORTEST_SPAN = 0.1, MOST_ARROWS = 100;
const NARROWEST = commands.length > 200 ? 3 : 5;  // pixels
pen.font = FONT;
const LETTER = pen.measureText("0").width;
const LEFT = Math.ceil(16 + LETTER * rows.reduce((most, row) => Math.max(most, row.name.length), 7));

const view = {from: 0, span: 1, selected: null, isLit: () => true};
let width = 0, height = 0, rowHeight = 0, isStale = false;

const x = time => LEFT + (time - view.from) / view.span * (width - LEFT);
const timeAt = pixel => view.from + (pixel - LEFT) / (width - LEFT) * view.span;
const lanesTop = () => AXIS + pinned.length * rowHeight;
const topOf = row => AXIS + row.index * rowHeight - (row.index < pinned.length ? 0 : Math.round(scroller.scrollTop));

// The whole pixels that an item covers. A wide one leaves a gap before the next.
function edgesOf(item) {
  const left = Math.round(x(item.start));
  return [left, Math.max(Math.round(x(item.end)) - 1, left + NARROWEST)];
}

// The items at a point of the canvas, or else those just beside it.
function itemsAt(pixel, y) {
  const row = rows[Math.floor((y - AXIS + (y < lanesTop() ? 0 : Math.round(scroller.scrollTop))) / rowHeight)];
  if (!row || pixel < LEFT) return [];
  const within = reach => row.items.filter(item => {
    const [left, right] = edgesOf(item);
    return left - reach <= pixel && pixel < right + reach;
  });
  const under = within(0);
  return under.length ? under : within(4);
}

// Makes the rows as tall as lets them all fit, within what is legible.
function layOut() {
  const room = innerHeight - scroller.offsetTop - Math.max(150, 0.28 * innerHeight) - AXIS - 4;
  rowHeight = clamp(Math.floor(room / rows.length), 14, 30);
  $("extent").style.height = `${AXIS + rows.length * rowHeight + 2}px`;
  [width, height] = [Math.max(scroller.clientWidth, LEFT + 1), scroller.clientHeight];
  canvas.style.height = `${height}px`;
  [canvas.width, canvas.height] = [width, height].map(length => Math.round(length * devicePixelRatio));
  draw();
}

function show(from, span) {
  view.span = clamp(span, SHORTEST_SPAN, 2 * whole.span);
  view.from = clamp(from, whole.from - view.span / 2, whole.from + whole.span - view.span / 2);
  redraw();
}

const frame = ({from, span}) => show(from - span * 0.015, span * 1.03);
const pan = share => show(view.from + share * view.span, view.span);

function zoom(factor, around) {
  const span = clamp(view.span * factor, SHORTEST_SPAN, 2 * whole.span);
  show(around - (around - view.from) * span / view.span, span);
}

// Moves the view no more than it takes to have the whole item in it, wide enough to see.
function reveal(item) {
  const span = item.length ? clamp(view.span, item.length * 1.25, Math.max(item.length * 200, 1)) : view.span;
  const isInView = item.start >= view.from && item.end <= view.from + view.span * 0.99;
  if (span !== view.span || !isInView) show(item.start + item.length / 2 - span / 2, span);
  if (item.row.index >= pinned.length) {
    const top = (item.row.index - pinned.length) * rowHeight;
    scroller.scrollTop = clamp(scroller.scrollTop, top + rowHeight - (height - lanesTop()), top);
  }
}

function fill(colour, left, top, across, down) {
  pen.fillStyle = colour;
  pen.fillRect(left, top, across, down);
}

const HATCH = (() => {
  const tile = Object.assign(document.createElement("canvas"), {width: 6, height: 6}), dots = tile.getContext("2d");
  dots.fillStyle = "#fff9";
  for (let n = 0; n < 12; n++) dots.fillRect((n + (n > 5)) % 6, 5 - n % 6, 1, 1);
  return pen.createPattern(tile, "repeat");
})();

// The runs of pixels that each group covers in a row, in the order of their left edges.
function runsOf(row) {
  const runs = [], latest = new Map();
  for (const item of row.items) {
    const [left, right] = edgesOf(item);
    if (left >= width) break;
    if (right <= LEFT) continue;
    const group = view.isLit(item) ? item.group : FADED;
    let run = latest.get(group);
    if (!run || left > run.right) {
      latest.set(group, run = {group, left: Math.max(left, LEFT), right: 0, count: 0});
      runs.push(run);
    }
    run.right = clamp(right, run.right, width);
    run.count++;
  }
  return runs;
}

// Cuts a row wherever a run starts or ends. Each piece has the runs that cover it, top to bottom.
// If those are more than the row has pixels, each sort still keeps one.
function piecesOf(row) {
  const runs = runsOf(row), pieces = [], room = rowHeight - 2;
  let open = [];
  for (let next = 0, left = LEFT; next < runs.length || open.length;) {
    while (runs[next]?.left <= left) open.push(runs[next++]);
    const right = open.reduce((least, run) => Math.min(least, run.right), runs[next]?.left ?? width);
    const kept = open.length <= room ? open
      : [...new Set([...new Map(open.map(run => [run.group.sort, run])).values(), ...open])].slice(0, room);
    kept.sort((a, b) => a.group.order - b.group.order);
    if (kept.length) pieces.push({left, across: right - left, runs: kept});
    open = open.filter(run => run.right > right);
    left = right;
  }
  return pieces;
}

// Paints a group at a time, since a change of colour costs more than a rectangle.
function drawStripes(pieces, top, room) {
  const stripes = new Map();
  for (const {left, across, runs} of pieces) {
    runs.forEach(({group}, n) => {
      const from = Math.round(n * room / runs.length), to = Math.round((n + 1) * room / runs.length);
      if (!stripes.has(group)) stripes.set(group, []);
      stripes.get(group).push({left, top: top + from, across, down: to - from});
    });
  }
  const paint = (style, boxes) => {
    pen.fillStyle = style;
    for (const box of boxes) pen.fillRect(box.left, box.top, box.across, box.down);
  };
  for (const [group, boxes] of stripes) {
    paint(group.colour, boxes);
    if (group.sort === "transfer") paint(HATCH, boxes.filter(box => box.across > 7));
  }
}

function drawLabel({left, across, runs}, middle) {
  const letters = Math.floor((across - 5) / LETTER);
  if (letters < 4) return;
  const label = runs.filter(run => run.group !== FADED)
    .map(({group, count}) => count > 1 ? `${group.name} ×${count}` : group.name).join(", ");
  pen.fillStyle = ["other", "untimed"].includes(runs[0].group.sort) ? "#fff" : INK;
  pen.fillText(label.length > letters ? `${label.slice(0, letters - 1)}…` : label, left + 3, middle);
}

function drawRow(row, ticks) {
  const top = topOf(row), middle = top + rowHeight / 2 + 0.5, pieces = piecesOf(row);
  fill(row.index < pinned.length ? "#eef1f6" : row.index % 2 ? "#fff" : "#f8f9fc", 0, top, width, rowHeight);
  for (const tick of ticks) fill("#e4e8ef", Math.round(x(whole.from + tick)), top, 1, rowHeight);
  pen.fillStyle = row === view.selected?.row ? "#0b57c2" : QUIET;
  pen.fillText(row.name, 10, middle);
  drawStripes(pieces, top + 1, rowHeight - 2);
  for (const piece of pieces) drawLabel(piece, middle);
}

// Round times in view, counted from the first item, and the step between them.
function ticksInView() {
  const rough = view.span * 80 / (width - LEFT), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * ([1, 2, 5].find(factor => factor * power >= rough) ?? 10);
  const first = Math.max(Math.ceil((view.from - whole.from) / step), 0);
  const count = Math.floor((view.from + view.span - whole.from) / step) - first + 1;
  return [Array.from({length: count}, (_, n) => (first + n) * step), step];
}

function drawAxis(ticks, step) {
  fill("#fff", 0, 0, width, AXIS);
  fill("#ccd2dd", 0, AXIS - 1, width, 1);
  for (const tick of ticks) {
    const left = Math.round(x(whole.from + tick)), label = formatTime(tick, step, unitOf(ticks.at(-1)));
    fill("#ccd2dd", left, 5, 1, AXIS - 5);
    pen.fillStyle = QUIET;
    if (left + 4 + label.length * LETTER <= width) pen.fillText(label, left + 4, AXIS / 2);
  }
}

function drawArrow(from, to, colour, thickness) {
  if (!isTimed(from) || !isTimed(to)) return;
  const near = time => clamp(x(time), -20 * width, 20 * width);  // a canvas drops curves with huge coordinates
  const [x0, x1] = [from.end, to.start].map(near), [y0, y1] = [from, to].map(item => topOf(item.row) + rowHeight / 2);
  pen.strokeStyle = pen.fillStyle = colour;
  pen.lineWidth = thickness;
  pen.beginPath();
  pen.moveTo(x0, y0);
  pen.bezierCurveTo(x0 + 20, y0, x1 - 26, y1, x1 - 6, y1);
  pen.stroke();
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x1 - 7, y1 - 3.5);
  pen.lineTo(x1 - 7, y1 + 3.5);
  pen.fill();
}

function drawSelection(item) {
  const top = item.row.index < pinned.length ? AXIS : lanesTop();
  pen.save();
  pen.beginPath();
  pen.rect(LEFT, top, width, height);
  pen.clip();
  for (const {command} of item.children.slice(0, MOST_ARROWS)) drawArrow(item, command, "#0b57c2b0", 1);
  for (const {command} of item.parents.slice(1, MOST_ARROWS)) drawArrow(command, item, `${INK}90`, 1);
  if (item.parents.length) drawArrow(item.parents[0].command, item, INK, 2);
  const [left, right] = edgesOf(item).map(edge => clamp(edge, 0, width + 4));
  pen.strokeStyle = INK;
  pen.lineWidth = 2;
  pen.strokeRect(left - 1, topOf(item.row), right - left + 2, rowHeight);
  pen.restore();
}

function countOutside() {
  let earlier = 0, later = 0;
  for (const command of commands) {
    earlier += command.end < view.from;
    later += command.start > view.from + view.span;
  }
  const counts = [earlier && `${earlier} earlier`, later && `${later} later`].filter(Boolean);
  $("outside").textContent = counts.length ? `Out of view: ${counts.join(", ")}` : "";
}

function draw() {
  isStale = false;
  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.font = FONT;
  pen.textBaseline = "middle";
  fill("#fff", 0, 0, width, height);
  const [ticks, step] = ticksInView();
  const visible = lanes.filter(row => topOf(row) + rowHeight > lanesTop() && topOf(row) < height);
  for (const row of [...visible, ...pinned]) drawRow(row, ticks);
  drawAxis(ticks, step);
  if (view.selected) drawSelection(view.selected);
  countOutside();
}

function redraw() {
  if (!isStale) requestAnimationFrame(draw);
  isStale = true;
}
