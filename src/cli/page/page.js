"use strict";
// Whatever comes from the model reaches the document through `textContent` alone.

const ROW = 22, LANE = 11, MOST_LANES = 14;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const sum = (items, of) => items.reduce((total, item) => total + (of(item) ?? 0), 0);

function add(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS(tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function showBytes(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function link(rows) {
  rows.forEach((row, at) => {
    Object.assign(row, { at, lastUse: at, uses: row.uses ?? [], nodes: row.nodes ?? [] });
    for (const used of row.uses) rows[used].lastUse = at;
    if (row.kind === "output") row.type = rows[row.uses[0]]?.type;
  });
}

/** Marks the rows that pass `test`, and scrolls each graph to its first, unless it holds `stays`. */
function mark(test, stays) {
  for (const rows of [data.before, data.after]) {
    for (const row of rows) row.element.classList.toggle("marked", test(row));
    const first = rows.find(test)?.element;
    if (first && !rows.includes(stays)) first.parentNode.scrollTop = first.offsetTop - 4 * ROW;
  }
}

function choose(chosen, stays) {
  mark((row) => row === chosen || row.nodes.some((node) => chosen.nodes.includes(node)), stays);
  const facts = [chosen.label, chosen.type, chosen.weights && `${showBytes(chosen.weights)} of weights`];
  byId("chosen").textContent = [...facts, ...chosen.nodes].filter(Boolean).join(" · ");
}

/** As in a history of commits, a value runs down a lane from its row to its last use. */
function drawGraph(pane, rows) {
  const busyUntil = [];
  for (const row of rows) {
    const free = busyUntil.findIndex((until) => until <= row.at);
    row.lane = free >= 0 ? free : Math.min(busyUntil.length, MOST_LANES - 1);
    busyUntil[row.lane] = Math.max(row.lastUse, busyUntil[row.lane] ?? 0);
  }
  const width = (busyUntil.length + 1) * LANE;
  const svg = add(pane, "svg", { width, height: rows.length * ROW });
  const x = (row) => (row.lane + 1) * LANE, y = (row) => (row.at + 0.5) * ROW;
  const edge = (from, to) =>
    `M${x(from)} ${y(from)}V${y(to) - ROW / 2}Q${x(from)} ${y(to)} ${x(to)} ${y(to)}`;
  add(svg, "path", { d: rows.flatMap((row) => row.uses.map((used) => edge(rows[used], row))).join("") });
  for (const row of rows) {
    add(svg, "circle", { cx: x(row), cy: y(row), r: 3.5, class: row.kind });
    row.element = add(pane, "div", { class: `row ${row.kind}` });
    row.element.style.paddingLeft = `${width + 4 + 16 * row.depth}px`;
    row.element.onclick = () => choose(row, row);
    const time = row.microseconds && `${row.microseconds.toFixed(1)} µs`;
    for (const [part, text] of Object.entries({ label: row.label, type: row.type, time, nodes: row.nodes.join(", ") }))
      if (text) add(row.element, "span", { class: part }, text);
  }
}

/** Sets `live` on each row. An operator outside a kernel is a reshape, which shares its operand's memory. */
function measureMemory(rows) {
  const changes = new Array(rows.length + 1).fill(0);
  for (const row of [...rows].reverse()) {
    row.freedAfter = Math.max(row.freedAfter ?? 0, row.lastUse);
    const operand = rows[row.uses[0]];
    if (row.kind === "op" && operand) operand.freedAfter = Math.max(operand.freedAfter ?? 0, row.freedAfter);
    if (row.kind !== "kernel" && row.kind !== "input") continue;
    changes[row.at] += row.bytes ?? 0;
    changes[row.freedAfter + 1] -= row.bytes ?? 0;
  }
  rows.reduce((live, row) => (row.live = live + changes[row.at]), 0);
}

function drawMemory(svg, kernels) {
  const peak = kernels.reduce((most, row) => Math.max(most, row.live), 0);
  const open = data.open.length ? ` Each of ${data.open.join(", ")} counts as 1; --shape sets them.` : "";
  byId("memory-note").textContent =
    `The tensors that are live while each kernel runs, in order, without the weights. The peak is ${showBytes(peak)}.${open}`;
  const left = 6, top = 10, height = 150, step = (100 - left) / kernels.length;
  for (const share of [0, 0.5, 1]) {
    const y = top + height * (1 - share);
    add(svg, "line", { x1: `${left}%`, x2: "100%", y1: y, y2: y });
    add(svg, "text", { x: `${left - 0.5}%`, y: y + 4 }, showBytes(peak * share));
  }
  kernels.forEach((row, i) => {
    const tall = (height * row.live) / (peak || 1);
    const bar = add(svg, "rect", { x: `${left + i * step}%`, width: `${step * 0.85}%`, y: top + height - tall, height: tall });
    add(bar, "title", {}, `${row.label}: ${showBytes(row.live)}`);
    bar.onclick = () => choose(row);
  });
}

/** A launch in the trace is the kernel that has the same nodes. Kernels that share those take turns. */
function drawProfile(calls, kernels) {
  const turns = new Map(), launches = new Map();
  for (const row of kernels) turns.set(row.nodes.join("\n"), [...(turns.get(row.nodes.join("\n")) ?? []), row]);
  for (const call of calls) {
    const alike = turns.get(call.nodes.join("\n")), row = alike?.shift();
    alike?.push(row);
    const key = row ?? call.kernel + call.nodes;
    if (!launches.has(key)) launches.set(key, { ...call, row, calls: [] });
    launches.get(key).calls.push(call);
    if (row) row.microseconds = (row.microseconds ?? 0) + call.microseconds;
  }
  const time = (some) => sum(some, (call) => call.microseconds), whole = time(calls);
  const sorted = [...launches.values()].sort((a, b) => time(b.calls) - time(a.calls));
  for (const launch of sorted) {
    const line = add(byId("launches"), "tr"), own = time(launch.calls);
    const rate = sum(launch.calls, (call) => call.gflops * call.microseconds) / own;
    const cells = [own.toFixed(1), `${((100 * own) / whole).toFixed(1)}%`, launch.calls.length, rate.toFixed(1)];
    for (const cell of [...cells, launch.kernel, launch.nodes.join(", ")]) add(line, "td", {}, cell);
    if (launch.row) line.onclick = () => choose(launch.row);
  }
  const strays = sorted.filter((launch) => !launch.row).length;
  byId("profile-note").textContent = `One run: ${(whole / 1000).toFixed(3)} ms in ${calls.length} launches.` +
    (strays ? ` ${strays} are not in this graph, so the trace is of another model or other options.` : "");
  byId("profile").hidden = false;
}

link(data.before);
link(data.after);
measureMemory(data.after);
const kernels = data.after.filter((row) => row.kind === "kernel");
document.title = byId("title").textContent = data.title;
byId("summary").textContent =
  `${data.before.filter((row) => row.kind === "op").length} operators become ${kernels.length} kernels for target ` +
  `${data.target}, which read ${showBytes(sum(kernels, (row) => row.weights))} of weights.`;
drawMemory(byId("memory"), kernels);
if (data.profile) drawProfile(data.profile, kernels);
drawGraph(byId("before"), data.before);
drawGraph(byId("after"), data.after);
byId("search").oninput = ({ target }) => {
  const wanted = target.value.toLowerCase();
  mark((row) => wanted !== "" && [row.label, ...row.nodes].some((text) => text.toLowerCase().includes(wanted)));
};
