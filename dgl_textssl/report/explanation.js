"use strict";
// Draws the edges where the browser has put the words, and follows the pointer, the keys and the controls.
// Users' text reaches the document only through textContent.
const data = JSON.parse(document.getElementById("data").textContent);
const all = (selector) => [...document.querySelectorAll(selector)];
const [text, arcs, overview, labels, tip, limit, drawn, chooser] =
  ["text", "arcs", "overview", "labels", "tip", "limit", "drawn", "class"].map((id) => document.getElementById(id));
const plot = document.querySelector("#vectors svg");
const words = all(".w");
const numbers = new Map(words.map((word, i) => [word, i]));
const dots = new Map(all("#vectors circle").map((dot) => [Number(dot.dataset.node), dot]));
const wordsNamed = (element) => element.dataset.words.split(",").map(Number);
const occurrences = new Map(data.nodes.map((node) => [node, []])); // a word that a sentence repeats is one node
data.nodes.forEach((node, i) => occurrences.get(node).push(i));

const asEdge = ([source, target, layer, score]) => ({ source, target, layer, score });
const learned = data.edges.map(asEdge); // the highest score first
const windows = data.window.map(asEdge);
const MAX_ARCS = 2000;
const TIP_LINES = 5; // of edges or occurrences, before the rest are folded away
const first = (node) => occurrences.get(node)[0];
const strength = (edge) => (edge.layer ? Math.sqrt(edge.score / (learned[0].score || 1)) : 0.15);
const colour = (edge) => `layer${edge.layer ? ((edge.layer - 1) % 4) + 1 : 0}`;
const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(3);
let explained = data.classes[0];
let boxes = [];
let pinned = null; // the selection that a click has fixed: { words, origin }
let byKeyboard = false; // a key was pressed since the pointer last moved
let tabStop = words[0]; // of a long text

function add(parent, name, attributes) {
  const element = document.createElementNS(parent.namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

function ticked(edges) {
  const layers = new Set(all("[data-layer]:checked").map((box) => Number(box.dataset.layer)));
  return edges.filter((edge) => layers.has(edge.layer));
}

function measure() {
  const origin = text.getBoundingClientRect();
  boxes = words.map((word) => {
    const box = word.getClientRects()[0] ?? origin;
    return { x: box.left + box.width / 2 - origin.left, top: box.top - origin.top, bottom: box.bottom - origin.top };
  });
}

// The words that an edge is drawn between: the nearest occurrences of its two nodes. Chosen occurrences come first.
function endsOf(edge, chosen = new Set()) {
  const [sources, targets] = [edge.source, edge.target].map((node) => {
    const preferred = occurrences.get(node).filter((i) => chosen.has(i));
    return preferred.length ? preferred : occurrences.get(node);
  });
  let best = [sources[0], targets[0]];
  for (let s = 0, t = 0; s < sources.length && t < targets.length; sources[s] < targets[t] ? s++ : t++) {
    if (Math.abs(sources[s] - targets[t]) < Math.abs(best[0] - best[1])) best = [sources[s], targets[t]];
  }
  return best;
}

function drawInText(parent, edge, opacity, chosen) {
  const [a, b] = endsOf(edge, chosen).map((i) => boxes[i]);
  const group = add(parent, "g", { class: colour(edge), opacity, "data-edge": edge.layer });
  const line = { class: "arc", "stroke-width": 0.5 + 2 * strength(edge) ** 2 };
  if (Math.abs(a.top - b.top) < 4) {
    const top = a.top - Math.min(14, 3 + Math.abs(a.x - b.x) / 10);
    add(group, "path", { ...line, d: `M${a.x} ${a.top}C${a.x} ${top} ${b.x} ${top} ${b.x} ${b.top}` });
    return;
  }
  const way = Math.sign(b.top - a.top);
  const [from, to] = way > 0 ? [a.bottom, b.top] : [a.top, b.bottom];
  const end = edge.layer ? to - 5 * way : to;
  const pull = (end - from) * 0.35;
  add(group, "path", { ...line, d: `M${a.x} ${from}C${a.x} ${from + pull} ${b.x} ${end - pull} ${b.x} ${end}` });
  if (edge.layer) add(group, "path", { class: "head", d: `M${b.x} ${to}l-3.5 ${-6 * way}h7z` });
}

// The overview lays all words on one line, with the edges above it and the shading as ticks.
const AXIS = 68;
let overviewWidth = 0;
const along = (i) => ((i + 0.5) / words.length) * overviewWidth;

function drawInOverview(parent, edge, opacity, chosen) {
  const [a, b] = endsOf(edge, chosen).map(along);
  const top = AXIS - 18 - 62 * Math.sqrt(Math.abs(a - b) / overviewWidth);
  const d = `M${a} ${AXIS - 14}C${a} ${top} ${b} ${top} ${b} ${AXIS - 14}`;
  add(parent, "path", { class: `arc ${colour(edge)}`, d, opacity, "stroke-width": 0.4 + strength(edge) });
}

function drawOverview(edges) {
  overview.replaceChildren();
  overviewWidth = overview.getBoundingClientRect().width;
  add(overview, "rect", { y: 0, height: "100%" });
  const resting = add(overview, "g", { class: "resting" });
  const faint = Math.min(0.5, 4 / Math.sqrt(edges.length));
  for (const edge of edges.slice(0, MAX_ARCS)) drawInOverview(resting, edge, faint * (0.2 + strength(edge)));
  for (const [kind, sign] of [["for", 1], ["against", -1]]) {
    const ticks = explained.shades.map((s, i) => (s * sign > 0 ? `M${along(i)} ${AXIS + 8}v${-19 * s}` : ""));
    add(overview, "path", { class: kind, d: ticks.join(""), "stroke-width": Math.max(1, overviewWidth / words.length - 1) });
  }
  const second = text.querySelector(".half + .half .w");
  if (second) add(overview, "path", { class: "divider", d: `M${along(numbers.get(second) - 0.5)} ${AXIS - 14}V96` });
  markView();
}

function markView() {
  const offset = text.getBoundingClientRect().top;
  const past = (y) => {
    const i = boxes.findIndex((box) => box.top + offset > y);
    return along(i < 0 ? words.length : i);
  };
  const [from, to] = [past(overview.getBoundingClientRect().bottom), past(innerHeight)];
  overview.firstChild?.setAttribute("x", from);
  overview.firstChild?.setAttribute("width", Math.max(to - from, 0));
}

// Labels the most strongly shaded dots, to the right or the left, where that covers no other label.
function labelDots() {
  labels.replaceChildren();
  const width = plot.getBoundingClientRect().width;
  const ruler = document.createElement("canvas").getContext("2d");
  ruler.font = `12px ${getComputedStyle(plot).fontFamily}`;
  const size = (node) => Math.abs(explained.shades[first(node)]);
  const candidates = [...dots.keys()].sort((a, b) => size(b) - size(a)).slice(0, 200).map((node) => ({
    name: words[first(node)].textContent,
    x: (parseFloat(dots.get(node).getAttribute("cx")) / 100) * width,
    y: Number(dots.get(node).getAttribute("cy")),
  }));
  const taken = [];
  const labelled = new Set();
  for (const { name, x, y } of candidates) {
    const length = ruler.measureText(name).width;
    const covers = (left, box) => Math.abs(box.y - y) < 14 && box.left < left + length + 2 && left - 2 < box.right;
    const isFree = (left) => left >= 0 && left + length <= width && !taken.some((box) => covers(left, box));
    const left = [x + 7, x - 7 - length].find(isFree);
    if (left === undefined || labelled.has(name) || labelled.size >= width / 20) continue;
    add(labels, "text", { x: left, y: y + 4 }).textContent = name;
    labelled.add(name);
    taken.push({ y, left: Math.min(left, x - 4), right: Math.max(left + length, x + 4) });
  }
}

// A page break moves the rows after it. So on paper each row carries its own strip of the arcs.
function cutIntoStrips(group) {
  const origin = text.getBoundingClientRect();
  const drawings = [...group.children].map((arc) => ({ arc, box: arc.getBBox() }));
  for (const [row, { top, width, height }] of all(".row").map((row) => [row, row.getBoundingClientRect()])) {
    const y = top - origin.top;
    const strip = row.appendChild(document.createElementNS(arcs.namespaceURI, "svg"));
    strip.classList.add("strip");
    strip.setAttribute("viewBox", `0 ${y} ${width} ${height}`);
    for (const { arc, box } of drawings) if (box.y < y + height && y < box.y + box.height) strip.append(arc.cloneNode(true));
  }
  group.remove();
}

// No script can measure the printed layout, so the page takes a fixed width first, and is printed as it was measured.
function setPaper(onPaper) {
  document.body.classList.toggle("paper", onPaper);
  pinned = null;
  draw();
}

function draw() {
  for (const strip of all(".strip")) strip.remove();
  measure();
  const edges = ticked(learned);
  const strongest = edges.slice(0, limit ? Number(limit.value) : 0);
  if (drawn) drawn.textContent = `${strongest.length} of ${edges.length.toLocaleString("en")} arcs`;
  arcs.replaceChildren();
  const resting = add(arcs, "g", { class: "resting" });
  for (const edge of ticked(windows)) drawInText(resting, edge, 0.55);
  for (const edge of strongest) drawInText(resting, edge, 0.15 + 0.35 * strength(edge));
  if (document.body.matches(".paper")) cutIntoStrips(resting);
  if (overview) drawOverview(edges);
  if (plot) labelDots();
  pin(pinned);
}

function showClass(number) {
  explained = data.classes[number];
  chooser.value = number;
  const shade = (element, i) => element.style.setProperty("--s", explained.shades[i]);
  words.forEach(shade);
  dots.forEach((dot, node) => shade(dot, first(node)));
  for (const panel of all("[data-class]")) panel.hidden = panel.dataset.class !== chooser.value;
  for (const button of all("button.class")) button.setAttribute("aria-pressed", button.value === chooser.value);
}

function addLines(parent, lines) {
  for (const parts of lines) {
    const line = add(parent, "div", {});
    for (const part of parts) add(line, "bdi", {}).textContent = part;
  }
}

function whereIs(word) {
  const sentence = `sentence ${word.closest(".row").firstChild.textContent}`;
  const half = word.closest(".half");
  return half ? `${half.getAttribute("aria-label").toLowerCase()}, ${sentence}` : sentence;
}

// Fills the tooltip for one word, with its edges, or for all occurrences of a word, with the value of each.
function fillTip(chosen, edges) {
  const [i] = chosen;
  const total = [`sum of ${data.counts[i]} occurrences`, signed(explained.totals[i])];
  const parts = Object.entries(explained.parts).map(([part, values]) => [`${part} part`, signed(values[i])]);
  const edgeLine = (edge) => {
    const sends = edge.source === data.nodes[i];
    const other = words[first(sends ? edge.target : edge.source)];
    const name = `\u2068${other.textContent}\u2069`; // isolated, like <bdi>
    return [`${sends ? "to" : "from"} ${name} (${whereIs(other)})`, edge.score.toPrecision(2)];
  };
  const single = chosen.length === 1;
  const list = single ? edges.map(edgeLine) : chosen.map((j) => [`in ${whereIs(words[j])}`, signed(explained.values[j])]);
  tip.replaceChildren();
  addLines(tip, [[words[i].textContent, single ? signed(explained.values[i]) : ""]]);
  if (single && parts.length > 1) addLines(tip, parts);
  if (data.counts[i] > 1) addLines(tip, [total]);
  addLines(tip, list.slice(0, TIP_LINES));
  const rest = list.slice(TIP_LINES);
  if (!rest.length) return;
  const more = `${rest.length} more ${single ? "edge" : "occurrence"}${rest.length > 1 ? "s" : ""}`;
  if (!pinned) return addLines(tip, [[`${byKeyboard ? "Press Enter" : "Click"} for ${more}`]]);
  const details = add(tip, "details", {});
  add(details, "summary", {}).textContent = more;
  addLines(details, rest);
}

// How many pixels further away the tooltip would rather stand than cover all the elements of a kind.
const COVERING = {
  ".w.active": 1000000,
  ".w.linked": 50000,
  "aside button": 2000,
  ".pointed [data-edge]": 300,
  ".tools": 150,
};
const TIP_STEP = 12; // pixels between the places that are tried
const TIP_MARGIN = 5;

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

function gapBetween(a, b) {
  return Math.hypot(Math.max(a.left - b.right, b.left - a.right, 0), Math.max(a.top - b.bottom, b.top - a.bottom, 0));
}

// Puts the tooltip in the window, as near to the anchor as it can stand without hiding what is highlighted.
function placeTip(anchor) {
  const { clientWidth, clientHeight } = document.documentElement;
  const view = new DOMRect(0, 0, clientWidth, clientHeight);
  const near = anchor.getBoundingClientRect();
  const obstacles = [{ boxes: [near], cost: COVERING[".w.active"] }];
  for (const [selector, cost] of Object.entries(COVERING)) {
    const boxes = all(selector).map((element) => element.getBoundingClientRect());
    obstacles.push({ boxes: boxes.filter((box) => overlap(box, view)), cost });
  }
  const width = tip.offsetWidth + 2 * TIP_MARGIN;
  const height = tip.offsetHeight + 2 * TIP_MARGIN;
  let best = { left: 0, top: 0, cost: Infinity };
  for (let top = 0; top + height <= clientHeight; top += TIP_STEP) {
    for (let left = 0; left + width <= clientWidth; left += TIP_STEP) {
      const place = { left, top, right: left + width, bottom: top + height };
      place.cost = gapBetween(place, near) + Math.abs(left - near.left) / 10;
      for (const { boxes, cost } of obstacles) {
        if (place.cost >= best.cost) break;
        for (const box of boxes) if (overlap(place, box)) place.cost += cost / boxes.length;
      }
      if (place.cost < best.cost) best = place;
    }
  }
  tip.style.left = `${scrollX + best.left + TIP_MARGIN}px`;
  tip.style.top = `${scrollY + best.top + TIP_MARGIN}px`;
}

// Highlights a selection's words with all their edges. Null restores the resting view.
function highlight(selection) {
  const chosen = selection?.words ?? null;
  for (const element of all(".active, .linked")) element.classList.remove("active", "linked");
  for (const element of all(".pointed")) element.remove();
  for (const element of [arcs, overview, plot]) element?.classList.toggle("focused", chosen !== null);
  tip.hidden = !selection || selection.origin.matches("tr, .number");
  tip.classList.toggle("pinned", pinned !== null);
  if (chosen === null) return;
  const nodes = new Set(chosen.map((i) => data.nodes[i]));
  const touches = (edge) => nodes.has(edge.source) || nodes.has(edge.target);
  const edges = ticked(learned).filter(touches);
  const inText = add(arcs, "g", { class: "pointed" });
  const inOverview = overview && add(overview, "g", { class: "pointed" });
  const opacity = 0.85 * Math.min(1, 5 / Math.sqrt(edges.length));
  const own = new Set(chosen);
  for (const edge of ticked(windows).filter(touches)) drawInText(inText, edge, 0.8, own);
  // The strongest come last, so a word with several of these edges is outlined for its best one.
  for (const edge of edges.slice(0, MAX_ARCS).reverse()) {
    const faded = opacity * (0.3 + 0.7 * strength(edge));
    drawInText(inText, edge, faded, own);
    if (overview) drawInOverview(inOverview, edge, faded, own);
    for (const i of endsOf(edge, own).filter((i) => !nodes.has(data.nodes[i]))) {
      for (const element of [words[i], dots.get(data.nodes[i])]) {
        element?.classList.add("linked");
        element?.style.setProperty("--strength", strength(edge).toFixed(2));
      }
    }
  }
  for (const i of chosen) for (const element of [words[i], dots.get(data.nodes[i])]) element?.classList.add("active");
  for (const row of all("tr[data-words]")) {
    const named = new Set(wordsNamed(row));
    if (chosen.every((i) => named.has(i))) row.classList.add("active");
  }
  if (!tip.hidden) {
    fillTip(chosen, edges);
    // A pinned tooltip takes clicks, so it stands by the word and leaves the lists free.
    placeTip(pinned ? words[chosen[0]] : selection.origin);
  }
}

function pin(selection) {
  pinned = selection;
  highlight(pinned);
}

// The words that an element stands for: a word, a dot, a sentence's number, or an entry of a list.
function selectionAt(element) {
  const origin = element.closest?.(".w, [data-node], .number, [data-words]");
  if (!origin) return null;
  if (numbers.has(origin)) return { origin, words: [numbers.get(origin)] };
  if (origin.dataset.node) return { origin, words: [first(Number(origin.dataset.node))] };
  if (origin.dataset.words) return { origin, words: wordsNamed(origin) };
  return { origin, words: [...origin.parentNode.querySelectorAll(".w")].map((word) => numbers.get(word)) };
}

// A click pins a selection and takes the focus to its first word. A second click lets go.
function togglePin(selection) {
  if (!selection || selection.origin === pinned?.origin) return pin(null);
  const word = words[selection.words[0]];
  if (!text.contains(selection.origin)) word.scrollIntoView({ block: "nearest" });
  word.focus({ preventScroll: true });
  pin(selection);
  if (byKeyboard && !tip.hidden) tip.querySelector("summary")?.focus();
}

function showMoreRows(button) {
  const next = button.closest("tbody").querySelector("tr[hidden]");
  for (const row of button.closest("tbody").rows) row.hidden = row.contains(button);
  next.tabIndex = -1;
  next.focus();
}

function onClick({ target, clientX }) {
  if (target.closest(".controls, #tip")) return;
  if (target.closest("button.class")) {
    showClass(target.closest("button").value);
    draw();
  } else if (target.matches(".more")) {
    showMoreRows(target);
  } else if (overview?.contains(target)) {
    const i = Math.floor(((clientX - overview.getBoundingClientRect().left) / overviewWidth) * words.length);
    const word = words[Math.min(i, words.length - 1)];
    word.scrollIntoView({ block: "center" });
    word.focus();
  } else {
    togglePin(selectionAt(target));
  }
}

// The word that an arrow key leads to: the next in reading order, or the first of the next sentence.
function wordAfterKey(word, key) {
  const rows = all(".row");
  const down = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (down) return rows[rows.indexOf(word.closest(".row")) + down]?.querySelector(".w");
  const right = { ArrowLeft: -1, ArrowRight: 1 }[key];
  return words[numbers.get(word) + (getComputedStyle(word).direction === "rtl" ? -right : right)];
}

function onKey(event) {
  const { target, key } = event;
  byKeyboard = true;
  // From the tooltip, the keys go on at the word that it stands by.
  const word = tip.contains(target) ? words[pinned.words[0]] : target;
  if (key === "Escape") {
    if (word !== target) word.focus();
    pin(null);
  } else if (numbers.has(target) && (key === "Enter" || key === " ")) {
    event.preventDefault();
    target.click();
  } else if (numbers.has(word) && key.startsWith("Arrow") && !event.altKey && !target.matches("[open] summary")) {
    event.preventDefault();
    wordAfterKey(word, key)?.focus();
  }
}

function onFocus({ target }) {
  if (overview && numbers.has(target)) {
    tabStop.tabIndex = -1;
    tabStop = target;
    tabStop.tabIndex = 0;
  }
  if (!target.matches(":focus-visible") || tip.contains(target)) return;
  const selection = selectionAt(target);
  if (selection) {
    pinned = null;
    target.scrollIntoView({ block: "nearest" }); // the browser would do so only after the tooltip is placed
  }
  highlight(pinned ?? selection);
}

// A page that scrolls under a resting pointer sends pointerover too, so only a move takes over from the keyboard.
function followPointer({ target }) {
  if (!pinned && !byKeyboard) highlight(selectionAt(target));
}

function onPointerMove(event) {
  if (!byKeyboard) return;
  byKeyboard = false;
  followPointer(event);
}

// Tab visits every word of a short text. A long text is one stop, at the word last visited, and the arrow keys move in it.
for (const word of words) {
  word.setAttribute("role", "button");
  word.tabIndex = overview && word !== tabStop ? -1 : 0;
}
document.addEventListener("pointerover", followPointer);
document.documentElement.addEventListener("pointerleave", followPointer);
document.addEventListener("pointermove", onPointerMove);
document.addEventListener("focusin", onFocus);
document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
document.addEventListener("input", draw);
chooser?.addEventListener("input", () => showClass(chooser.value));
tip.addEventListener("toggle", () => pinned && placeTip(words[pinned.words[0]]), true);
addEventListener("beforeprint", () => setPaper(true));
addEventListener("afterprint", () => setPaper(false));
if (overview) addEventListener("scroll", markView, { passive: true });
if (limit) {
  limit.max = Math.min(learned.length, 500);
  if (overview) limit.value = 12;
  else limit.value = words.length > 60 ? 20 : 30;
}
if (chooser) showClass(0);
new ResizeObserver(draw).observe(text);
