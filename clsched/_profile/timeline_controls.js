// Mouse, keys and form controls. The search box and the checkbox hold their own state, which `readControls` follows.

let matches = [];

function writeCounts() {
  const position = (list, otherwise) =>
    list.includes(view.selected) ? `${list.indexOf(view.selected) + 1} of ${list.length}` : otherwise;
  $("matches").textContent = $("search").value && position(matches, `${matches.length} found`);
  $("steps").textContent = position(path, `${path.length} on it`);
  $("previous-match").disabled = $("next-match").disabled = !matches.length;
  $("previous-step").disabled = $("next-step").disabled = !path.length;
}

function readControls() {
  const query = $("search").value, onlyCritical = $("critical").checked;
  matches = query ? itemsNamed(query) : [];
  const matching = new Set(matches);
  view.isLit = item => (!query || matching.has(item)) && (!onlyCritical || critical.has(item));
  writeCounts();
  redraw();
}

function select(item) {
  view.selected = item;
  writeDetails(item);
  writeCounts();
  redraw();
}

function goTo(item) {
  if (!item) return;
  select(item);
  reveal(item);
}

// The entry after or before the selected one, round and round.
function neighbour(list, direction) {
  const at = list.indexOf(view.selected);
  return list.at(at < 0 ? Math.min(direction, 0) : (at + direction) % list.length);
}

const step = (list, direction) => goTo(neighbour(list, direction));
const commandLinked = hash => /^#\d+$/.test(hash) ? commands[+hash.slice(1)] : undefined;
const scrollLanes = pixels => scroller.scrollTop += pixels;
const hideTooltip = () => writeTooltip([]);

// Keeps the selected item where it is, if it is in view.
function zoomBy(factor) {
  const middle = view.selected ? view.selected.start + view.selected.length / 2 : NaN;
  zoom(factor, middle >= view.from && middle <= view.from + view.span ? middle : view.from + view.span / 2);
}

function zoomToSelected() {
  if (!view.selected) return;
  const span = Math.max(3 * view.selected.length, 1);
  show(view.selected.start + view.selected.length / 2 - span / 2, span);
  reveal(view.selected);
}

canvas.addEventListener("wheel", event => {
  hideTooltip();
  if (event.offsetX < LEFT) return;  // the browser scrolls the lanes
  event.preventDefault();
  const unit = event.deltaMode ? 30 : 1, across = event.deltaX * unit, down = event.deltaY * unit;
  if (event.shiftKey) scrollLanes(down || across);
  else if (Math.abs(across) > Math.abs(down)) pan(across / (width - LEFT));
  else zoom(Math.exp(down / 400), timeAt(event.offsetX));
}, {passive: false});

let drag = null;
canvas.addEventListener("pointerdown", event => {
  if (event.button) return;
  drag = {x: event.clientX, y: event.clientY, from: view.from, scrolled: scroller.scrollTop, hasMoved: false};
  canvas.setPointerCapture(event.pointerId);
});
canvas.addEventListener("pointermove", event => {
  if (drag && (drag.hasMoved ||= Math.hypot(event.clientX - drag.x, event.clientY - drag.y) > 3)) {
    show(drag.from - (event.clientX - drag.x) / (width - LEFT) * view.span, view.span);
    scroller.scrollTop = drag.scrolled - (event.clientY - drag.y);
  }
  const found = drag ? [] : itemsAt(event.offsetX, event.offsetY);
  canvas.style.cursor = drag?.hasMoved ? "grabbing" : found.length ? "pointer" : "grab";
  writeTooltip(found, event);
});
canvas.addEventListener("pointerup", event => {
  if (drag && !drag.hasMoved) select(neighbour(itemsAt(event.offsetX, event.offsetY), 1) ?? null);
});
canvas.addEventListener("lostpointercapture", () => drag = null);
canvas.addEventListener("pointerleave", hideTooltip);
scroller.addEventListener("scroll", redraw);

const BUTTONS = {
  "previous-match": () => step(matches, -1),
  "next-match": () => step(matches, 1),
  "previous-step": () => step(path, -1),
  "next-step": () => step(path, 1),
  "zoom-out": () => zoomBy(2),
  "zoom-in": () => zoomBy(1 / 2),
  "busy": () => frame(busy),
  "fit": () => frame(whole),
};
for (const [id, action] of Object.entries(BUTTONS)) $(id).addEventListener("click", action);

const KEYS = {
  "+": () => zoomBy(1 / 1.5),
  "=": () => zoomBy(1 / 1.5),
  "-": () => zoomBy(1.5),
  "arrowleft": () => pan(-0.15),
  "arrowright": () => pan(0.15),
  "b": BUTTONS.busy,
  "f": BUTTONS.fit,
  "z": zoomToSelected,
  "n": direction => step(matches, direction),
  "c": direction => step(path, direction),
  "/": () => $("search").select(),
  "escape": () => select(null),
};
const LANE_KEYS = {
  "arrowup": () => scrollLanes(-2 * rowHeight),
  "arrowdown": () => scrollLanes(2 * rowHeight),
  "pageup": () => scrollLanes(lanesTop() - height),
  "pagedown": () => scrollLanes(height - lanesTop()),
  "home": () => scrollLanes(-scroller.scrollHeight),
  "end": () => scrollLanes(scroller.scrollHeight),
};
document.addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const key = event.key.toLowerCase();
  let keys = $("panels").contains(event.target) ? KEYS : {...KEYS, ...LANE_KEYS};  // a panel scrolls itself
  if (event.target === $("search")) keys = {enter: KEYS.n, escape: () => scroller.focus({preventScroll: true})};
  if (!keys[key]) return;
  event.preventDefault();
  hideTooltip();
  keys[key](event.shiftKey ? -1 : 1);
});

$("details").addEventListener("click", event => {
  if (!event.target.matches("a")) return;
  event.preventDefault();
  goTo(commandLinked(event.target.getAttribute("href")));
});
$("search").addEventListener("input", readControls);
$("critical").addEventListener("change", readControls);
// After Back, a browser may refill the controls late, and send no event for it.
addEventListener("pageshow", () => setTimeout(readControls));
addEventListener("hashchange", () => goTo(commandLinked(location.hash)));
addEventListener("resize", layOut);

writePage();
writeLegend(group => {
  const query = `"${group.name}"`;
  $("search").value = $("search").value === query ? "" : query;
  readControls();
});
select(null);
readControls();
frame(busy);
layOut();
new ResizeObserver(() => requestAnimationFrame(layOut)).observe(scroller);
goTo(commandLinked(location.hash));
