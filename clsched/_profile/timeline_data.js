// The run, unpacked. An item is a command or a host wait, and times are in microseconds.

const $ = id => document.getElementById(id);
const data = JSON.parse($("data").textContent), strings = data.strings;
const clamp = (value, low, high) => Math.max(Math.min(value, high), low);
const byStart = (a, b) => a.start - b.start;

// The pinned rows stay under the axis while the lanes scroll.
const newRow = name => ({name, items: []});
const hostRow = newRow("host"), untimedRow = newRow("no times"), lanes = data.lanes.map(newRow);

const commands = [];
for (const [name, sort, lane, start, length, line, facts, uses, parents, childrenLeftOut] of data.commands) {
  const command = {
    number: commands.length, name: strings[name], sort: strings[sort], row: lane === null ? untimedRow : lanes[lane],
    start, length, end: start + length, line: strings[line], facts: strings[facts], uses: strings[uses],
    parents: parents.map(([parent, why]) => ({command: commands[parent], why: strings[why]})),
    children: [], childrenLeftOut,
  };
  for (const {command: parent, why} of command.parents) parent.children.push({command, why});
  commands.push(command);
}
const isTimed = command => command.row !== untimedRow;
for (const {parents, children} of commands) {
  parents.sort(({command: a}, {command: b}) => isTimed(b) - isTimed(a) || b.end - a.end || b.number - a.number);
  children.sort(({command: a}, {command: b}) => isTimed(b) - isTimed(a) || byStart(a, b));
}
const waits = data.waits.map(([name, start, length, line, facts]) => ({
  number: null, name: strings[name], sort: "wait", row: hostRow,
  start, length, end: start + length, line: strings[line], facts: strings[facts], uses: "",
  parents: [], children: [], childrenLeftOut: 0,
}));
const path = data.path.map(number => commands[number]), critical = new Set(path);

const items = [...commands, ...waits].sort(byStart);
for (const item of items) item.row.items.push(item);
const pinned = [hostRow, untimedRow].filter(row => row.items.length);
const rows = [...pinned, ...lanes];
rows.forEach((row, index) => row.index = index);

// Kernels get cool colours and transfers warm ones. Names beyond a palette get further hues from the same range.
const SORTS = {
  transfer: {hue: [335, 75], palette: ["#f59f2f", "#ec5f67", "#e3c62c", "#f08fc0", "#c9814f"]},
  kernel: {hue: [95, 195], palette: ["#62a3e8", "#55c08b", "#a98be6", "#43c3d1", "#a3cc5a", "#7f8ce0", "#d29be8"]},
  other: {palette: ["#39435a", "#6b5b4d", "#4d6b66"]},
  wait: {palette: ["#9aa5b8", "#b8a79a", "#7d889c", "#9ab8b0"]},
  untimed: {palette: ["#8a2d5c"]},
};

// Gives each item its group: those of one name and sort, which have one colour and one entry in the legend.
function groupByName() {
  const bySort = new Map(Object.keys(SORTS).map(sort => [sort, new Map()]));
  let order = 0;
  for (const item of items) {
    const {name, sort} = item, known = bySort.get(sort);
    if (!known.has(name)) {
      const {hue, palette} = SORTS[sort], n = known.size;
      const colour = hue && n >= palette.length
        ? `hsl(${hue[0] + (n * 0.618 % 1) * hue[1]} 55% ${[76, 56, 66][n % 3]}%)` : palette[n % palette.length];
      known.set(name, {name, sort, colour, order: order++, count: 0});
    }
    item.group = known.get(name);
    item.group.count++;
  }
  return [...bySort.values()].flatMap(known => [...known.values()]);
}
const groups = groupByName();

function stretchOf(sorted) {
  const from = sorted.length ? sorted[0].start : 0;
  return {from, span: Math.max(sorted.reduce((end, item) => Math.max(end, item.end), from) - from, 1)};
}

// The first and last index of the shortest stretch with most of the work. `ends` has the latest end so far.
// Half of a command's weight is its share of the count, and half its share of the device's time.
function coreOf(sorted, ends) {
  const MOST = 0.6, total = sorted.reduce((sum, command) => sum + command.length, 0);
  const weights = sorted.map(command => (1 / sorted.length + command.length / total) / 2);
  let first = 0, last = sorted.length - 1;
  for (let a = 0, b = 0, weight = 0; b < sorted.length; b++) {
    for (weight += weights[b]; weight - weights[a] >= MOST; a++) weight -= weights[a];
    if (weight >= MOST && ends[b] - sorted[a].start < ends[last] - sorted[first].start) [first, last] = [a, b];
  }
  return [first, last];
}

// The run without its set-up and its tail: the core, widened over every pause like its own,
// and over any pause that has a fair share of its kernels' launches on the other side.
function busyPart() {
  const sorted = [...commands].sort(byStart), ends = [];
  if (!sorted.some(command => command.length)) return stretchOf(items);
  for (const command of sorted) ends.push(Math.max(command.end, ends.at(-1) ?? -Infinity));
  const pauseAfter = n => sorted[n + 1].start - ends[n];
  let [first, last] = coreOf(sorted, ends), usual = (ends[last] - sorted[first].start) / 2;
  for (let n = first; n < last; n++) usual = Math.max(usual, 2 * pauseAfter(n));
  const inCore = new Set(sorted.slice(first, last + 1).map(command => command.group));
  const launches = [...sorted.keys()].filter(n => sorted[n].sort === "kernel" && inCore.has(sorted[n].group));
  const few = Math.floor(0.15 * launches.length);
  first = Math.min(first, launches[few] ?? first);
  last = Math.max(last, launches.at(-1 - few) ?? last);
  while (first > 0 && pauseAfter(first - 1) <= usual) first--;
  while (last < sorted.length - 1 && pauseAfter(last) <= usual) last++;
  return stretchOf(sorted.slice(first, last + 1));
}
const whole = stretchOf(items), busy = busyPart();

// A query in double quotes is for that very name. Any other is for a part of one, in either case.
function itemsNamed(query) {
  const exact = /^"(.*)"$/s.exec(query), part = query.toLowerCase();
  return items.filter(item => exact ? item.name === exact[1] : item.name.toLowerCase().includes(part));
}

const unitOf = time => time >= 1e6 ? [1e6, "s"] : time >= 1e3 ? [1e3, "ms"] : [1, "µs"];

function formatTime(time, precision = Math.max(time / 1e3, 1e-3), [size, unit] = unitOf(time)) {
  return `${+(time / size).toFixed(clamp(Math.ceil(Math.log10(size / precision) - 1e-9), 0, 9))} ${unit}`;
}
