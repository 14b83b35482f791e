// The replay's report, and a turn's two prompts side by side. A conversation is unpacked only when it is opened.

const PAGE = 100, EARLIER = 300;
const LABELS = { overflowed: "overflowed", restated: "restated", cut: "cut", left_out: "left out", failed: "did not fit" };
const limit = data.settings.window - data.settings.reply;
const listed = data.listed.map(([index, name, turns, ...counts]) =>
  ({ index, name, turns, ...Object.fromEntries(data.flags.map((flag, i) => [flag, counts[i]])) }));
const view = { shown: PAGE, open: null, origin: null, held: null };
const wanted = (counts) => !byId("kind").value || counts[byId("kind").value];
const placeOf = (index, turn) => ({ conversation: index + 1, turn });

async function unpacked(index) {
  if (view.held?.index !== index) {
    const bytes = Uint8Array.from(atob(byId(`c${index}`).textContent), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    const text = new TextDecoder();
    let json = "";
    for (const reader = stream.getReader(); ;) {
      const { value, done } = await reader.read();
      json += text.decode(value, { stream: !done });
      if (done) break;
    }
    view.held = { index, ...JSON.parse(json) };
  }
  return view.held;
}

function row(cells, scope) {
  return element("tr", "", ...cells.map((cell, i) =>
    (scope === "col" || !i ? Object.assign(element("th", "", cell), { scope }) : element("td", "", cell))));
}

function happened(turn) {
  return [
    turn.overflowed && "overflowed", turn.restated && "restated", turn.cut && `${number(turn.cut)} cut`,
    turn.left_out && `${number(turn.left_out)} left out`, turn.recalled && `${number(turn.recalled)} recalled`,
    turn.failed && "did not fit",
  ].filter(Boolean).join(" · ");
}

function turnNode(held, turn) {
  let last = turn.messages - 1;
  while (partAt(held, held.history[last]).role !== "user") last--;
  const node = address.link("", placeOf(held.index, turn.turn)), asked = partAt(held, held.history[last]).text;
  node.classList.add("turn");
  node.append(element("span", "", `Turn ${number(turn.turn)}`), element("bdi", "asked", asked.slice(0, 200)), element("span", "quiet", happened(turn)));
  return element("li", "", node);
}

function conversationNode(conversation, position) {
  const counts = data.flags.filter((flag) => conversation[flag]).map((flag) => `${number(conversation[flag])} ${LABELS[flag]}`);
  const facts = element("span", "quiet", [counted(conversation.turns, "turn"), ...counts].join(" · "));
  const turns = element("ol", "turns"), node = element("details", "", element("summary", "", element("b", "", conversation.name), " ", facts), turns);
  node.ontoggle = async () => {
    const held = node.open && !turns.children.length && await unpacked(conversation.index);
    if (held) fill(turns, held.turns.filter(wanted).map((turn) => turnNode(held, turn)));
  };
  node.open = position === 0;
  return element("li", "", node);
}

function drawConversations() {
  const chosen = listed.filter(wanted);
  fill(byId("conversations"), chosen.slice(0, view.shown).map(conversationNode));
  if (!chosen.length) byId("conversations").append(element("li", "quiet", "unlost would send every turn as it is."));
  byId("more").hidden = chosen.length <= view.shown;
}

function sampleNode(sample) {
  const answer = (title, text) => element("div", "answer", element("h3", "", title), textNode(text));
  return element("li", "sample",
    address.link(`${sample.conversation}, turn ${number(sample.turn)}: see both prompts`, placeOf(sample.index, sample.turn)),
    textNode(sample.question),
    element("div", "pair", answer("Without unlost", sample.without), answer("With unlost", sample.with)),
    sample.recorded && element("details", "", element("summary", "quiet", "The recorded reply"), textNode(sample.recorded)));
}

/** A long prompt shows its end, where the question is. The rest comes on request. */
function drawSide(list, parts, count = EARLIER) {
  const hidden = Math.max(0, parts.length - count);
  const more = () => { drawSide(list, parts, Infinity); list.scrollTop = 0; list.focus(); };
  fill(list, parts.slice(hidden).map((part) => {
    const node = partNode(part);
    node.classList.toggle("gone", Boolean(part.gone));
    return node;
  }));
  if (hidden) list.prepend(element("li", "", button(`Show the ${counted(hidden, "earlier part")}`, more)));
  list.scrollTop = list.scrollHeight;
}

function drawTurn(held, position) {
  const turn = held.turns[position], sent = partsOf(held, held.turns, position), { whole, unlost } = turn.tokens;
  const bySeq = new Map(sent.map((part) => [part.seq, part]));
  const history = held.history.slice(0, turn.messages).map((index) => {
    const part = partAt(held, index), kept = bySeq.get(part.seq), gone = part.seq && !kept && !turn.failed;
    const fate = gone ? (turn.recalledFrom.includes(part.seq) ? "unlost recalls from it" : "unlost leaves it out") : part.seq && kept?.cut && "unlost cuts it";
    return { ...part, gone, note: [part.seq && part.seq < turn.fitsFrom && "past the window", fate].filter(Boolean).join(" · ") };
  });
  const plain = regions.map((region) => history.reduce((sum, part) => sum + (part.region === region) * part.tokens, 0));
  byId("turn-title").textContent = `${listed.find((one) => one.index === held.index).name}, turn ${number(turn.turn)}`;
  byId("without-facts").textContent = `${number(whole)} of ${number(limit)} tokens${turn.overflowed ? ": too large for the window" : ""}`;
  byId("with-facts").textContent = turn.failed ?? [`${number(unlost)} of ${number(limit)} tokens`, happened({ ...turn, overflowed: false })].filter(Boolean).join(" · ");
  fill(byId("without-regions"), totalsNodes(plain, Math.max(limit, whole)));
  fill(byId("with-regions"), totalsNodes(turn.regions, Math.max(limit, whole)));
  if (!document.activeElement.closest("nav")) byId("turn-title").focus();
  drawSide(byId("without"), history);
  drawSide(byId("with"), sent);
  byId("previous").ariaDisabled = !neighbour(-1);
  byId("next").ariaDisabled = !neighbour(1);
}

function neighbour(step) {
  const { held, position } = view.open;
  return step > 0 ? held.turns.slice(position + 1).find(wanted) : held.turns.slice(0, position).findLast(wanted);
}

function move(step) {
  const turn = view.open && neighbour(step);
  if (turn) location.replace(address.of(placeOf(view.open.held.index, turn.turn)));
}

async function onAddress() {
  const named = address.read(), index = Number(named.get("conversation")) - 1, was = view.open;
  if (!was) view.origin = document.activeElement;
  const held = byId(`c${index}`) && await unpacked(index);
  const position = held ? held.turns.findIndex((turn) => turn.turn === Number(named.get("turn"))) : -1;
  view.open = position < 0 ? null : { held, position };
  byId("comparison").hidden = !view.open;
  byId("report").hidden = Boolean(view.open);
  if (view.open) drawTurn(held, position);
  else if (was) (view.origin.matches("a") ? view.origin : byId("kind")).focus();
}

function start() {
  const share = (count) => `${Math.round((100 * count) / data.turns)}%`, back = () => { location.hash = "report"; };
  byId("totals").textContent = data.heading;
  fill(byId("counts"), [row(["Turns", "count", "share"], "col"), ...data.counts.map(([name, count]) => row([name, number(count), share(count)], "row"))]);
  fill(byId("costs"), data.costs.map((cells, i) => row(cells, i ? "row" : "col")));
  byId("method").textContent = "A turn is one call of the model. The whole history is priced as if the window had no end; “trimmed” drops the oldest turns. "
    + `Bills are in uncached input tokens, with a cache that lasts ${counted(data.settings.cache_minutes, "minute")}.`;
  fill(byId("reasons"), [...data.reasons, ...data.notes].map((text) => element("li", "", text)));
  fill(byId("code"), Object.entries(data.code).map(([framework, code], i) => Object.assign(
    element("details", "", element("summary", "", framework), Object.assign(element("pre", "", code), { tabIndex: 0 })), { open: !i })));
  byId("sampled").hidden = !data.samples.length;
  fill(byId("samples"), data.samples.map(sampleNode));
  byId("kind").append(new Option("all changed turns", ""), ...data.flags.filter((flag) => data[flag]).map((flag) => new Option(`${LABELS[flag]} (${number(data[flag])})`, flag)));
  byId("kind").onchange = drawConversations;
  byId("more").onclick = () => {
    view.shown += 4 * PAGE;
    drawConversations();
    byId("conversations").children[view.shown - 4 * PAGE].querySelector("summary").focus();
  };
  byId("back").onclick = back;
  byId("previous").onclick = () => move(-1);
  byId("next").onclick = () => move(1);
  document.onkeydown = (event) => {
    if (view.open && !(event.ctrlKey || event.metaKey || event.altKey)) ({ j: () => move(1), k: () => move(-1), Escape: back })[event.key]?.();
  };
  window.onhashchange = onAddress;
  drawConversations();
  onAddress();
}

start();
