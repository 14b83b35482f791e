// What the context map and the replay's page share. Text only ever enters a page as text nodes, never as HTML.
"use strict";

/** A long message shows this many characters until the reader asks for all of it. */
const FOLDED = 600;

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const regions = Object.keys(data.colours);
const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
/** Returns a Unix time as its date, hour and minute in UTC. */
const moment = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");

/**
 * Unpacks one part of a prompt, as `Transcripts` in web.py wrote it. A part is a message or a quoted section. `framed`
 * is the number of lines of delimiter and heading that a section opens with, and is 0 for a message.
 */
function partAt(transcripts, index) {
  const [region, role, seq, tokens, cut, framed, ...lines] = transcripts.parts[index];
  const text = lines.map((line) => transcripts.texts[line]).join("\n");
  return { region, role, seq, tokens, cut, framed, text };
}

/**
 * Returns a prompt's parts from head to tail. A prompt lists how many leading parts it shares with the one before, and
 * then only its other parts. This walks back through the prompts until it has found all the shared ones.
 */
function partsOf(transcripts, prompts, index) {
  const stretches = [];
  let missing = Infinity; // This many leading parts have yet to be found.
  for (let earlier = index; missing > 0; earlier--) {
    const listed = prompts[earlier].parts;
    const shared = listed[0];
    if (shared < missing) {
      stretches.push(listed.slice(1, 1 + missing - shared));
      missing = shared;
    }
  }
  return stretches.reverse().flat().map((part) => partAt(transcripts, part));
}

/** Makes an element. Children that are empty, such as `false` or "", are skipped. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

/** Replaces a node's children. There may be more of them than a call can take as arguments. */
function fill(node, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  node.replaceChildren(fragment);
}

/** Sets the `--colour` that the style sheet paints a node with, and returns the node. */
function coloured(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

/** Makes a button that looks like a link. */
function button(text, action) {
  const node = element("button", "link", text);
  node.onclick = action;
  return node;
}

/** Makes a block of text. `hits` are the [start, end] stretches to highlight, in order. */
function textNode(text, hits = []) {
  const node = element("div", "text");
  node.dir = "auto";
  let position = 0;
  for (const [start, end] of hits) {
    node.append(text.slice(position, start), element("mark", "", text.slice(start, end)));
    position = end;
  }
  node.append(text.slice(position));
  return node;
}

/** Makes the row of one part. `hitsIn` returns the stretches of a text to highlight. A part may have a `note`. */
function partNode(part, hitsIn = () => []) {
  const title = part.region === "queue" ? part.role : part.region;
  const details = [];
  if (part.seq) details.push(`#${part.seq}`);
  if (part.cut) details.push("cut");
  const name = element("div", "", element("b", "", title), " ", element("span", "quiet", details.join(" · ")));
  const tokens = element("div", "count quiet", part.tokens && number(part.tokens));

  const node = element("li", "part", name, partBodyNode(part, hitsIn), tokens);
  if (part.note) node.append(element("div", "note", part.note));
  node.dataset.region = part.region;
  node.dataset.role = part.role;
  node.dataset.seq = part.seq || "";
  node.tabIndex = -1;
  return coloured(node, data.colours[part.region]);
}

function partBodyNode(part, hitsIn) {
  if (part.framed) {
    // A section's delimiters and heading are set small, so that its content stands out.
    const lines = part.text.split("\n");
    const opening = element("div", "tag", lines.slice(0, part.framed).join("\n"));
    const content = lines.slice(part.framed, -1).join("\n");
    const closing = element("div", "tag", lines.at(-1));
    return element("div", "body", opening, textNode(content, hitsIn(content)), closing);
  }

  const hits = hitsIn(part.text);
  const mayBeFolded = part.seq || part.region === "system";
  const isLong = part.text.length > FOLDED * 1.5;
  if (!mayBeFolded || !isLong || hits.length) return element("div", "body", textNode(part.text, hits));

  const body = element("div", "body", textNode(`${part.text.slice(0, FOLDED)}…`));
  const unfold = () => {
    body.closest(".part").focus({ preventScroll: true }); // The button that has the focus is about to go.
    body.replaceChildren(textNode(part.text));
  };
  body.append(button("Show all", unfold));
  return body;
}

/** Makes an entry of a legend: a square in the region's colour, and a text. */
function legendItem(region, text) {
  return element("li", "", coloured(element("span", "swatch"), data.colours[region]), text);
}

/** Makes a bar of each region's share of `limit`, and its legend. `tokens` is in the order of `regions`. */
function totalsNodes(tokens, limit) {
  const strip = element("div", "strip");
  strip.ariaHidden = true;
  const legend = element("ul", "legend");
  legend.ariaLabel = "Tokens by region";
  regions.forEach((region, index) => {
    const count = tokens[index];
    if (!count) return;
    const share = coloured(element("span", ""), data.colours[region]);
    share.style.width = `${(100 * count) / limit}%`;
    strip.append(share);
    legend.append(legendItem(region, `${region} ${number(count)}`));
  });
  return [strip, legend];
}

/** What the page shows is named in its URL, after the #, so that a view can be linked to. */
const address = {
  pendingWrite: undefined,

  read() {
    return new URLSearchParams(location.hash.slice(1));
  },

  /** Returns the # part of the URL that names these values. Empty values are left out. */
  of(values) {
    const given = Object.entries(values).filter(([, value]) => value);
    return `#${new URLSearchParams(given)}`;
  },

  /** Changes the URL after a short pause. Browsers refuse the flood of changes that dragging along a chart makes. */
  write(values) {
    clearTimeout(address.pendingWrite);
    address.pendingWrite = setTimeout(() => history.replaceState(null, "", address.of(values)), 100);
  },

  link(text, values) {
    const node = element("a", "link", text);
    node.href = address.of(values);
    node.onclick = () => clearTimeout(address.pendingWrite); // A write that is still due would undo the link.
    return node;
  },
};
