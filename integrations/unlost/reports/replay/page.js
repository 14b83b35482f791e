// The replay's report, and a turn's two prompts side by side. page_data.py makes the data and formats its figures.

const CONVERSATIONS_AT_FIRST = 100;
const CONVERSATIONS_AT_A_TIME = 400;
const PARTS_AT_FIRST = 300;

const state = {
  conversationsShown: CONVERSATIONS_AT_FIRST,
  unpacked: null, // The conversation that was unpacked last.
  open: null, // The turn on show: { conversation, position, panes, differences, difference }.
  returnTo: null, // What had the focus in the report.
};

/** A conversation's turns are stored gzipped, and are unpacked only when it is opened. */
async function unpack(index) {
  if (state.unpacked?.index === index) return state.unpacked;
  const bytes = Uint8Array.from(atob(byId(`c${index}`).textContent), (character) => character.charCodeAt(0));
  const reader = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")).getReader();
  const decoder = new TextDecoder();
  let json = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    json += decoder.decode(chunk.value, { stream: true });
  }
  state.unpacked = { index, ...JSON.parse(json) };
  return state.unpacked;
}

function placeOf(index, turnNumber) {
  return { conversation: index + 1, turn: turnNumber };
}

function isChosenTurn(turn) {
  const kind = byId("kind").value;
  return !kind || turn.kinds.includes(kind);
}

// The report

function drawTable(table, [header, ...rows]) {
  table.hidden = !header;
  if (!header) return;
  const heading = (text, scope) => Object.assign(element("th", "", text), { scope });
  table.append(element("tr", "", ...header.map((text) => heading(text, "col"))));
  for (const [name, ...cells] of rows) {
    table.append(element("tr", "", heading(name, "row"), ...cells.map((text) => element("td", "", text))));
  }
}

function drawCode() {
  for (const [framework, code] of Object.entries(data.code)) {
    const listing = element("pre", "", code);
    listing.tabIndex = 0;
    byId("code").append(element("details", "", element("summary", "", framework), listing));
  }
  byId("code").firstChild.open = true;
}

function sampleNode(sample) {
  const answer = (title, text) => element("div", "answer", element("h3", "", title), textNode(text));
  const title = `${sample.conversation}, turn ${sample.turn}: see both prompts`;
  const node = element("li", "sample",
    address.link(title, placeOf(sample.index, sample.turn)),
    textNode(sample.question),
    element("div", "pair", answer("With trimming", sample.without), answer("With unlost", sample.with)));
  if (sample.recorded) {
    node.append(element("details", "", element("summary", "quiet", "The recorded reply"), textNode(sample.recorded)));
  }
  return node;
}

function turnNode(index, turn) {
  const link = address.link("", placeOf(index, turn.number));
  link.classList.add("turn");
  link.append(
    element("span", "", `Turn ${turn.number}`),
    element("bdi", "asked", turn.question),
    element("span", "quiet", turn.events));
  return element("li", "", link);
}

function conversationNode({ index, name, facts }, position) {
  const turns = element("ol", "turns");
  const summary = element("summary", "", element("b", "", name), " ", element("span", "quiet", facts));
  const node = element("details", "", summary, turns);
  node.ontoggle = async () => {
    if (!node.open || turns.children.length) return;
    const conversation = await unpack(index);
    fill(turns, conversation.turns.filter(isChosenTurn).map((turn) => turnNode(index, turn)));
  };
  node.open = position === 0;
  return element("li", "", node);
}

function drawConversations() {
  const kind = byId("kind").value;
  const chosen = data.conversations.filter((conversation) => !kind || conversation.kinds[kind]);
  fill(byId("conversations"), chosen.slice(0, state.conversationsShown).map(conversationNode));
  if (!chosen.length) byId("conversations").append(element("li", "quiet", "No turn would be shortened or restated."));
  byId("more").hidden = chosen.length <= state.conversationsShown;
}

function showMoreConversations() {
  const firstNew = state.conversationsShown;
  state.conversationsShown += CONVERSATIONS_AT_A_TIME;
  drawConversations();
  byId("conversations").children[firstNew].querySelector("summary").focus();
}

function drawReport() {
  const item = (text) => element("li", "", text);
  byId("totals").textContent = data.heading;
  byId("verdict").textContent = data.verdict;
  byId("definitions").textContent = data.definitions;
  drawTable(byId("costs"), data.comparison);
  drawTable(byId("counts"), data.counts);
  fill(byId("notes"), data.notes.map(item));
  fill(byId("reasons"), data.reasons.map(item));
  drawCode();
  byId("sampled").hidden = !data.samples.length;
  fill(byId("samples"), data.samples.map(sampleNode));
  byId("kind").append(new Option("all changed turns", ""));
  for (const [kind, label] of Object.entries(data.filters)) byId("kind").append(new Option(label, kind));
  drawConversations();
}

// One turn

/** One of the two lists of parts. A long one shows only its end at first, since the question is there. */
class Pane {
  constructor(name, side, parts) {
    this.list = byId(name);
    this.parts = parts;
    byId(`${name}-facts`).textContent = side.facts;
    const missing = side.missing.map((text) => element("code", "", text));
    fill(byId(`${name}-missing`), missing.length ? ["Lacks: ", ...missing] : []);
    fill(byId(`${name}-regions`), totalsNodes(side.regions, data.limit));
    this.drawFrom(Math.max(0, parts.length - PARTS_AT_FIRST));
    this.list.scrollTop = this.list.scrollHeight;
  }

  drawFrom(first) {
    this.first = first;
    this.nodes = this.parts.slice(first).map((part) => {
      const node = partNode(part);
      node.classList.toggle("gone", Boolean(part.isDropped));
      return node;
    });
    fill(this.list, this.nodes);
    if (first === 0) return;
    const showAll = () => {
      this.drawFrom(0);
      this.list.scrollTop = 0;
      this.list.focus();
    };
    this.list.prepend(element("li", "", button(`Show the ${counted(first, "earlier part")}`, showAll)));
  }

  /** Marks the parts at these positions, and scrolls to the first of them. */
  highlight(positions) {
    if (positions[0] < this.first) this.drawFrom(0);
    for (const node of this.list.querySelectorAll(".current")) node.classList.remove("current");
    const nodes = positions.map((position) => this.nodes[position - this.first]);
    for (const node of nodes) node.classList.add("current");
    if (nodes.length) this.list.scrollTop = nodes[0].offsetTop;
  }
}

/** `fate` is a `Fate` from fates.py. A message that unlost keeps as it is has none. */
function describeFate(fate) {
  if (!fate) return "unlost keeps it";
  const [kind, region] = fate;
  return {
    cut: "unlost cuts it",
    quoted: `unlost quotes it whole, under “${region}”`,
    excerpted: `unlost quotes part of it, under “${region}”`,
    restated: "unlost restates it",
    left_out: "unlost leaves it out",
  }[kind];
}

/** The whole history, with a note on each message that trimming or unlost does not send as it is. */
function historyOf(conversation, position, sent) {
  const turn = conversation.turns[position];
  const histories = conversation.turns.map(({ history }) => ({ parts: history }));
  const inPlace = new Set(sent.map((part) => part.seq));
  return partsOf(conversation, histories, position).map((part) => {
    if (!part.seq) return part; // Both ways send every system message.
    const fate = turn.fates[part.seq] ?? (inPlace.has(part.seq) ? null : ["left_out"]);
    // Trimming keeps everything from some message on, and the question that this message answers.
    const isDropped = part.seq < turn.trimming.from && part.seq !== turn.trimming.question;
    const notes = [];
    if (isDropped) notes.push("trimming drops it");
    if ((fate || isDropped) && !turn.kinds.includes("failed")) notes.push(describeFate(fate));
    const isInNeither = isDropped && fate?.[0] === "left_out";
    return { ...part, fate, isDropped, note: notes.join(" · "), differs: notes.length > 0 && !isInNeither };
  });
}

/**
 * The places where the two prompts differ, each as the positions of its parts in both panes.
 * Neighbouring messages with the same note are one difference. So is each part that only unlost has.
 */
function differencesBetween(history, sent) {
  const differences = [];
  history.forEach((part, position) => {
    if (!part.differs) return;
    if (history[position - 1]?.note !== part.note) differences.push({ inHistory: [], inSent: [] });
    const difference = differences.at(-1);
    const region = part.fate?.[1];
    const counterpart = sent.findIndex((other) => (region ? other.region === region : other.seq === part.seq));
    difference.inHistory.push(position);
    if (counterpart >= 0) difference.inSent.push(counterpart);
  });

  const paired = new Set(differences.flatMap((difference) => difference.inSent));
  sent.forEach((part, position) => {
    const isTheApps = part.seq || ["system", "passages"].includes(part.region);
    if (!paired.has(position) && (part.cut || !isTheApps)) differences.push({ inHistory: [], inSent: [position] });
  });
  return differences;
}

function drawTurn(conversation, position) {
  const turn = conversation.turns[position];
  const { name } = data.conversations.find(({ index }) => index === conversation.index);
  const sent = partsOf(conversation, conversation.turns, position);
  const history = historyOf(conversation, position, sent);
  const panes = { history: new Pane("without", turn.without, history), sent: new Pane("with", turn.with, sent) };
  const differences = differencesBetween(history, sent);
  state.open = { conversation, position, panes, differences, difference: null };

  byId("turn-title").textContent = `${name}, turn ${turn.number}`;
  byId("difference").textContent = counted(differences.length, "difference");
  byId("previous-difference").ariaDisabled = byId("next-difference").ariaDisabled = !differences.length;
  byId("previous").ariaDisabled = !neighbouringTurn(-1);
  byId("next").ariaDisabled = !neighbouringTurn(1);
  if (!document.activeElement.closest("nav")) byId("turn-title").focus();
}

/** Goes to the next difference if `step` is 1, and to the previous one if it is -1. The ends wrap around. */
function jumpToDifference(step) {
  const { panes, differences, difference } = state.open;
  if (!differences.length) return;
  const from = difference ?? (step > 0 ? -1 : 0);
  const to = (from + step + differences.length) % differences.length;
  state.open.difference = to;
  panes.history.highlight(differences[to].inHistory);
  panes.sent.highlight(differences[to].inSent);
  byId("difference").textContent = `Difference ${to + 1} of ${differences.length}`;
}

function neighbouringTurn(step) {
  const { conversation, position } = state.open;
  if (step > 0) return conversation.turns.slice(position + 1).find(isChosenTurn);
  return conversation.turns.slice(0, position).findLast(isChosenTurn);
}

function moveToTurn(step) {
  const turn = neighbouringTurn(step);
  if (turn) location.replace(address.of(placeOf(state.open.conversation.index, turn.number)));
}

function backToReport() {
  location.hash = "report";
}

/** Shows the turn that the URL names, or else the report. */
async function followAddress() {
  const named = address.read();
  const index = Number(named.get("conversation")) - 1;
  const wasOpen = Boolean(state.open);
  if (!wasOpen) state.returnTo = document.activeElement;

  const conversation = byId(`c${index}`) ? await unpack(index) : null;
  const position = conversation?.turns.findIndex((turn) => turn.number === Number(named.get("turn"))) ?? -1;
  const namesTurn = position >= 0;
  byId("comparison").hidden = !namesTurn;
  byId("report").hidden = namesTurn;
  if (namesTurn) {
    drawTurn(conversation, position);
    return;
  }
  state.open = null;
  if (wasOpen) (state.returnTo.matches("a") ? state.returnTo : byId("kind")).focus();
}

function start() {
  const controls = [
    { id: "back", key: "Escape", action: backToReport },
    { id: "previous", key: "k", action: () => moveToTurn(-1) },
    { id: "next", key: "j", action: () => moveToTurn(1) },
    { id: "previous-difference", key: "p", action: () => jumpToDifference(-1) },
    { id: "next-difference", key: "n", action: () => jumpToDifference(1) },
  ];
  for (const { id, action } of controls) byId(id).onclick = action;
  document.onkeydown = (event) => {
    if (!state.open || event.ctrlKey || event.metaKey || event.altKey) return;
    controls.find(({ key }) => key === event.key)?.action();
  };
  byId("kind").onchange = drawConversations;
  byId("more").onclick = showMoreConversations;
  window.onhashchange = followAddress;
  drawReport();
  followAddress();
}

start();
