// The text around the chart. Whatever comes from the trace enters the page as a text node.

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const paragraph = (...children) => element("p", {}, ...children);
const quiet = text => element("span", {className: "quiet"}, text);
const titleOf = item => item.number === null ? item.name : `${item.number} ${item.name}`;

function swatch(group) {
  const made = element("span", {className: `swatch ${group.sort}`});
  made.style.backgroundColor = group.colour;
  return made;
}

// Renders the first entries, and then a button that counts the rest and brings the next lot.
function firstOf(entries, count, render) {
  const made = entries.slice(0, count).map(render), rest = entries.slice(count);
  if (!rest.length) return made;
  const more = element("button", {className: "more"}, `and ${rest.length} more`);
  more.onclick = () => more.replaceWith(...firstOf(rest, 500, render));
  return [...made, more];
}

function timesOf(item) {
  const at = formatTime(item.start - whole.from, clamp(item.length / 10, 1e-3, 1));
  return isTimed(item) ? `${item.row.name}, at ${at} for ${formatTime(item.length)}` : `no times; called at ${at}`;
}

function relatives(heading, word, links) {
  if (!links.length) return [];
  const arrows = links.length > MOST_ARROWS ? ` (arrows for the first ${MOST_ARROWS})` : "";
  const render = ({command, why}) =>
    paragraph(`${word} `, element("a", {href: `#${command.number}`}, titleOf(command)), `: ${why}`);
  return [element("h3", {}, heading + arrows), ...firstOf(links, 8, render)];
}

function writeDetails(item) {
  $("help").hidden = Boolean(item);
  $("details").parentElement.scrollTop = 0;
  if (!item) return $("details").replaceChildren("None selected.");
  const {parents, children, childrenLeftOut} = item;
  $("details").replaceChildren(
    element("h2", {}, titleOf(item), critical.has(item) ? " (on the critical path)" : ""),
    ...[timesOf(item), item.line, ...item.facts.split("\n")].filter(Boolean).map(line => paragraph(line)),
    ...relatives(parents.length > 1 ? `${parents.length} parents, last to end first` : "1 parent", "after", parents),
    ...relatives(children.length > 1 ? `${children.length} children` : "1 child", "before", children),
    ...childrenLeftOut ? [element("h3", {}, `Children beyond the page's last command: ${childrenLeftOut}`)] : [],
    ...item.uses ? [element("h3", {}, "Memory"), ...item.uses.split("\n").map(line => paragraph(line))] : [],
  );
}

function tooltipLines(found) {
  const [item] = found;
  if (found.length === 1)
    return [paragraph(swatch(item.group), titleOf(item)), paragraph(timesOf(item)), paragraph(quiet(item.line))];
  const counts = new Map(), MOST = 10;
  for (const {group} of found) counts.set(group, (counts.get(group) ?? 0) + 1);
  return [
    ...[...counts].slice(0, MOST).map(([group, count]) => paragraph(swatch(group), `${group.name} ×${count}`)),
    ...counts.size > MOST ? [paragraph(`and ${counts.size - MOST} more names`)] : [],
    paragraph(quiet(`${found.length} here: click for each in turn, or zoom in`)),
  ];
}

function writeTooltip(found, pointer) {
  const tooltip = $("tooltip");
  tooltip.hidden = !found.length;
  if (tooltip.hidden) return;
  tooltip.replaceChildren(...tooltipLines(found));
  const beside = (at, size, limit) => `${at + 14 + size < limit ? at + 14 : Math.max(at - 8 - size, 0)}px`;
  tooltip.style.left = beside(pointer.clientX, tooltip.offsetWidth, innerWidth);
  tooltip.style.top = beside(pointer.clientY, tooltip.offsetHeight, innerHeight);
}

function writeLegend(pick) {
  $("legend").replaceChildren(...firstOf(groups, 40, group => element(
    "button", {title: `Find each ${group.name}`, onclick: () => pick(group)}, swatch(group),
    element("span", {className: "name"}, group.name, group.sort === "untimed" ? " (no times)" : ""), quiet(group.count),
  )));
}

function writePage() {
  const lines = data.summary.split("\n");
  document.title = data.program ? `${data.program} – clsched timeline` : "clsched timeline";
  $("program").textContent = $("program").title = data.program || "clsched timeline";
  $("verdict").textContent = lines[0];
  $("summary").replaceChildren(...lines.map(line => paragraph(line)));
  $("notice").textContent = data.notices.join(" ");
  $("notice").hidden = !data.notices.length;
}
