// Draws the page and answers the user. Text only ever enters the page as text nodes.

const PAGE = 50, FOLDED = 600, EXCERPT = 220;
const FATE_COLOURS = { cut: data.colours.notice, absent: data.colours.filler };
const byId = (id) => document.getElementById(id);
const recorded = prompts.filter((prompt) => !prompt.assumes).length;
const view = { index: -1, words: [], found: [], listed: PAGE };

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function coloured(node, colour) {
  node.style.setProperty("--colour", colour);
  return node;
}

function link(text, action) {
  const button = element("button", "link", text);
  button.onclick = action;
  return button;
}

function wordPattern() {
  return new RegExp(`(${view.words.map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")).join("|")})`, "i");
}

function textNode(text) {
  const node = element("div", "text");
  node.dir = "auto";
  const stretches = view.words.length ? text.split(wordPattern()) : [text];
  stretches.forEach((stretch, i) => node.append(i % 2 ? element("mark", "", stretch) : stretch));
  return node;
}

/** A section's delimiters and its fixed heading are set small, so that its content stands out. */
function sectionNodes(part) {
  const [, opening, body, closing] = (!part.seq && /^(<\w+>\n.*)\n([^]*)\n(<\/\w+>)$/.exec(part.text)) || [];
  if (!opening || part.region === "system") return [textNode(part.text)];
  return [element("div", "tag", opening), textNode(body), element("div", "tag", closing)];
}

function partNode(part) {
  const body = element("div", "body");
  const sought = view.words.length && wordPattern().test(part.text);
  if (part.seq && part.text.length > FOLDED * 1.5 && !sought) {
    const unfold = () => { body.replaceChildren(textNode(part.text)); node.focus({ preventScroll: true }); };
    body.append(textNode(`${part.text.slice(0, FOLDED)}…`), link("Show all that the model saw", unfold));
  } else {
    body.append(...sectionNodes(part));
  }
  const title = part.region === "queue" ? part.role : part.region;
  const detail = [part.seq && `#${part.seq}`, part.cut && "cut"].filter(Boolean).join(" · ");
  const name = element("div", "", element("b", "", title), " ", element("span", "quiet", detail));
  const node = element("li", "part", name, body, element("div", "count quiet", part.tokens && number(part.tokens)));
  Object.assign(node.dataset, { region: part.region, role: part.role, seq: part.seq ?? "" });
  node.tabIndex = -1;
  return coloured(node, data.colours[part.region]);
}

function markText({ kind, detail }) {
  if (kind === "eviction") return `messages up to #${detail} were just evicted`;
  return kind === "reset" ? "after a reset" : `after the handoff to “${detail}”`;
}

function drawPrompt() {
  const prompt = prompts[view.index], parts = partsOf(prompt);
  const title = prompt.assumes ? "Current prompt (a dry run)" : `Prompt ${number(view.index + 1)} of ${number(recorded)}`;
  const size = `${number(prompt.total)} of ${number(prompt.limit)} tokens`;
  const replaced = !prompt.assumes && !leadsTo(prompt.seq, data.head) && "on a branch that was later replaced";
  byId("prompt-title").textContent = title;
  byId("facts").textContent = [size, prompt.at && `${moment(prompt.at)} UTC`, ...prompt.marks.slice(-3).map(markText), replaced]
    .filter(Boolean).join(" · ");
  const unseen = ["tools", "reserved", "framing"].map((region) => ({ region, tokens: tokensOf(prompt, region) }));
  byId("strip").replaceChildren(...[...parts, ...unseen].reduce((spans, { region, tokens }) => {
    if (spans.at(-1)?.region === region) spans.at(-1).tokens += tokens;
    else spans.push({ region, tokens: tokens ?? 0 });
    return spans;
  }, []).map(({ region, tokens }) => {
    const span = coloured(element("span", ""), data.colours[region]);
    span.style.width = `${(100 * tokens) / prompt.limit}%`;
    span.title = `${region}: ${counted(tokens, "token")}`;
    return span;
  }));
  byId("assumptions").replaceChildren(...(prompt.assumes ?? []).map((text) => element("li", "", text)));
  const list = document.createDocumentFragment();
  for (const part of parts) list.append(partNode(part));
  byId("parts").replaceChildren(list);
  const outside = unseen.filter(({ tokens }) => tokens).map(({ region, tokens }) => `${region} ${number(tokens)}`);
  byId("omitted").textContent = [
    !parts.length && "This prompt has no messages.",
    outside.length && `Tokens outside the messages: ${outside.join(", ")}.`,
    ...Object.entries(prompt.leftOut).map(([reason, seqs]) => `Left out (${reason}): #${seqs.join(", #")}.`),
    prompt.unrecalled && `Recall had no room for ${counted(prompt.unrecalled, "more passage")}.`,
  ].filter(Boolean).join("\n");
  chart.setAttribute("aria-valuenow", view.index + 1);
  chart.setAttribute("aria-valuetext", `${title}, ${size}`);
}

function excerpt(text) {
  const start = Math.max(0, text.length > EXCERPT ? text.search(wordPattern()) - EXCERPT / 3 : 0) | 0;
  return `${start ? "…" : ""}${text.slice(start, start + EXCERPT).replace(/\s+/g, " ")}${start + EXCERPT < text.length ? "…" : ""}`;
}

function reveal(region, seq) {
  const stored = region === "queue" ? `[data-seq="${seq}"]` : "";
  const node = byId("parts").querySelector(`[data-region="${region}"]${stored}`);
  node.focus({ preventScroll: true });
  (node.querySelector("mark") ?? node).scrollIntoView({ block: "nearest" });
}

/** Whether what was sought is in the summary, or in the part of the message that the prompt showed. */
function survival(message, region, shown) {
  if (shown === undefined || !holds(message.folded ?? "", view.words)) return "";
  const whole = shown.includes(message.text.trim()), there = holds(folded(shown), view.words);
  if (region !== "summary") return whole ? "" : ` Your words are ${there ? "" : "not "}in the part that was shown.`;
  if (whole) return " The summary has its text.";
  return there ? " Your words are in the summary, perhaps from another message." : " Your words are not in the summary.";
}

function resultNode(message) {
  const { fate, why, region, shown } = fateOf(message, prompts[view.index]);
  const origin = [`${message.role} #${message.seq}`, message.conversation, moment(message.at)].filter(Boolean).join(" · ");
  const badge = coloured(element("span", "badge", fate), FATE_COLOURS[fate] ?? data.colours[region]);
  const node = element("li", "result", element("div", "", badge, element("span", "quiet", origin)), textNode(excerpt(message.text)));
  const actions = element("div", "quiet", element("span", "why", why + survival(message, region, shown)), " ");
  if (region) actions.append(link("Show in the prompt", () => reveal(region, message.seq)));
  node.append(actions);
  node.dataset.seq = message.seq;
  return node;
}

function drawResults() {
  const { found, words, listed } = view;
  byId("results").replaceChildren(...found.slice(0, listed).map(resultNode));
  byId("more").hidden = found.length <= listed;
  const prompt = prompts[view.index];
  const notes = ["system", "blocks", "handoff"].filter((region) => holds(folded(sectionOf(prompt, region) ?? ""), words));
  const also = notes.length ? ` This prompt has them in: ${notes.join(", ")}.` : "";
  byId("found").textContent = words.length
    ? `${found.length ? counted(found.length, "message") : "No message"} with these words.${also}`
    : "Search every stored message, to see whether the model had it and why.";
}

function select(index) {
  index = Math.max(0, Math.min(prompts.length - 1, index));
  if (!Number.isInteger(index) || index === view.index) return;
  view.index = index;
  if (document.activeElement !== byId("number")) byId("number").value = index + 1;
  byId("previous").ariaDisabled = index === 0;
  byId("next").ariaDisabled = index === prompts.length - 1;
  drawChart(index);
  drawPrompt();
  drawResults();
}

function nextEviction() {
  const later = prompts.findIndex((prompt, index) => index > view.index && evicts(prompt));
  if (prompts.some(evicts)) select(later < 0 ? prompts.findIndex(evicts) : later);
}

function onSearch() {
  view.words = folded(byId("search").value).split(/\s+/).filter(Boolean);
  view.found = view.words.length ? search(view.words) : [];
  view.listed = PAGE;
  drawPrompt();
  drawResults();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const by = (step) => () => select(view.index + step), leap = Math.ceil(prompts.length / 20);
  const onChart = {
    ArrowLeft: by(-1), ArrowDown: by(-1), ArrowRight: by(1), ArrowUp: by(1),
    PageDown: by(-leap), PageUp: by(leap), Home: by(-prompts.length), End: by(prompts.length),
  };
  const anywhere = { j: by(1), k: by(-1), e: nextEviction, "/": () => byId("search").focus() };
  const action = anywhere[event.key] ?? (event.target === chart && onChart[event.key]);
  if (action) {
    event.preventDefault();
    action();
  }
}

function start() {
  const evictions = data.marks.filter((mark) => mark[1] === "eviction").length;
  const totals = [counted(messages.length, "stored message"), counted(recorded, "recorded prompt"), counted(evictions, "eviction")];
  byId("totals").textContent = [data.user && `user ${data.user}`, ...totals].filter(Boolean).join(" · ");
  if (!prompts.length) {
    byId("prompt-title").textContent = "No prompt is recorded, and the current one does not fit. Give a larger --max-tokens.";
    byId("search").disabled = true;
    return;
  }
  const used = regions.filter((region) => prompts.some((prompt) => tokensOf(prompt, region)));
  const anchor = data.marks.length > evictions && element("li", "", element("span", "", "◆"), " handoff or reset");
  if (anchor) anchor.firstChild.style.color = data.colours.handoff;
  byId("legend").append(
    ...used.map((region) => element("li", "", coloured(element("span", "swatch"), data.colours[region]), region)),
    ...[element("li", "", "▼ eviction"), anchor].filter(Boolean),
  );
  chart.setAttribute("aria-valuemax", (byId("number").max = prompts.length));
  chart.onpointerdown = chart.onpointermove = (event) => event.buttons === 1 && select(promptAt(event));
  byId("eviction").ariaDisabled = !prompts.some(evicts);
  byId("eviction").onclick = nextEviction;
  byId("previous").onclick = () => select(view.index - 1);
  byId("next").onclick = () => select(view.index + 1);
  byId("number").oninput = (event) => select(event.target.valueAsNumber - 1);
  byId("number").onblur = (event) => { event.target.value = view.index + 1; };
  byId("search").oninput = onSearch;
  byId("more").onclick = () => {
    view.listed += 4 * PAGE;
    drawResults();
  };
  document.onkeydown = onKey;
  select(recorded - 1);
  new ResizeObserver(() => drawChart(view.index)).observe(chart);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => drawChart(view.index);
}

start();
