// Shows prompts, for the context map and the replay. Text only ever enters a page as text nodes.
"use strict";

const FOLDED = 600;
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const regions = Object.keys(data.colours);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

/** One part of what `Transcripts` wrote. */
function partAt(transcripts, index) {
  const [region, role, seq, tokens, cut, framed, ...lines] = transcripts.parts[index];
  return { region, role, seq, tokens, cut, framed, text: lines.map((line) => transcripts.texts[line]).join("\n") };
}

/** A prompt from head to tail. Each lists only the parts that follow what it shares with the one before. */
function partsOf(transcripts, prompts, index) {
  const stretches = [];
  for (let wanted = Infinity; wanted > 0; index--) {
    const listed = prompts[index].parts, shared = listed[0];
    if (wanted > shared) stretches.push(listed.slice(1, wanted - shared + 1));
    wanted = Math.min(wanted, shared);
  }
  return stretches.reverse().flat().map((part) => partAt(transcripts, part));
}

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function fill(node, children) {
  const list = document.createDocumentFragment();
  for (const child of children) list.append(child);
  node.replaceChildren(list);
}

function coloured(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

function button(text, action) {
  return Object.assign(element("button", "link", text), { onclick: action });
}

/** `hits` are the [start, end] stretches to mark, in order. */
function textNode(text, hits = []) {
  const node = element("div", "text");
  node.dir = "auto";
  let at = 0;
  for (const [start, end] of hits) node.append(text.slice(at, start), element("mark", "", text.slice(start, (at = end))));
  node.append(text.slice(at));
  return node;
}

function partNode(part, hitsIn = () => []) {
  const body = element("div", "body"), marked = (text) => textNode(text, hitsIn(text));
  if (part.framed) { // A section's delimiters and heading are set small, so that its content stands out.
    const lines = part.text.split("\n"), tag = (some) => element("div", "tag", some.join("\n"));
    body.append(tag(lines.slice(0, part.framed)), marked(lines.slice(part.framed, -1).join("\n")), tag(lines.slice(-1)));
  } else if ((part.seq || part.region === "system") && part.text.length > FOLDED * 1.5 && !hitsIn(part.text).length) {
    const unfold = () => { node.focus({ preventScroll: true }); body.replaceChildren(textNode(part.text)); };
    body.append(textNode(`${part.text.slice(0, FOLDED)}…`), button("Show all", unfold));
  } else {
    body.append(marked(part.text));
  }
  const title = part.region === "queue" ? part.role : part.region;
  const detail = [part.seq && `#${part.seq}`, part.cut && "cut"].filter(Boolean).join(" · ");
  const name = element("div", "", element("b", "", title), " ", element("span", "quiet", detail));
  const node = element("li", "part", name, body, element("div", "count quiet", part.tokens && number(part.tokens)));
  if (part.note) node.append(element("div", "note", part.note));
  Object.assign(node.dataset, { region: part.region, role: part.role, seq: part.seq || "" });
  node.tabIndex = -1;
  return coloured(node, data.colours[part.region]);
}

/** A bar of the regions' shares of `limit`, with their totals in words. `tokens` follows the order of the regions. */
function totalsNodes(tokens, limit) {
  const used = regions.map((region, index) => [region, tokens[index]]).filter(([, count]) => count);
  const strip = element("div", "strip", ...used.map(([region, count]) => {
    const span = coloured(element("span", ""), data.colours[region]);
    span.style.width = `${(100 * count) / limit}%`;
    return span;
  }));
  strip.ariaHidden = true;
  const list = element("ul", "legend", ...used.map(([region, count]) =>
    element("li", "", coloured(element("span", "swatch"), data.colours[region]), `${region} ${number(count)}`)));
  list.ariaLabel = "Tokens by region";
  return [strip, list];
}

/** What the page shows is named in its URL, after the #. */
const address = {
  read: () => new URLSearchParams(location.hash.slice(1)),
  of: (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`,
  write(values) { // Browsers refuse a flood of changes, which dragging along a chart would make.
    clearTimeout(address.timer);
    address.timer = setTimeout(() => history.replaceState(null, "", address.of(values)), 100);
  },
  link: (text, values) => Object.assign(element("a", "link", text), {
    href: address.of(values),
    onclick: () => clearTimeout(address.timer), // A write that is still due would undo the link.
  }),
};
