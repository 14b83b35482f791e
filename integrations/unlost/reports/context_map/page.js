// Draws the chosen prompt and the results of the search, and answers the mouse and the keyboard.

const FIRST_RESULTS = 50;
const MORE_RESULTS = 200;
const EXCERPT_LENGTH = 220;
const MARKS_LISTED = 3;
/** Page Up and Page Down cross the chart in this many steps. */
const PAGE_KEY_STEPS = 20;
const FATE_COLOURS = { cut: data.colours.notice, absent: data.colours.filler };
const OWN_PROMPT_LINKS = { user: "where it was asked", assistant: "which it answered", tool: "which first had it" };

const recordedCount = prompts.filter((prompt) => !prompt.isDryRun).length;

/** What the page shows now. */
const view = {
  index: -1, // The chosen prompt, whose parts and quotes follow.
  parts: [],
  quotes: [],
  query: new Query(""),
  found: [],
  resultsListed: FIRST_RESULTS,
  resultToReturnTo: -1, // Escape goes back to this result from the prompt.
};

const hitsIn = (text) => view.query.hits(text);
const nameOfPrompt = (index) => (prompts[index].isDryRun ? "the current prompt" : `prompt ${number(index + 1)}`);
const addressOfPrompt = (index) => ({ prompt: index + 1, search: byId("search").value });
const joinFacts = (facts) => facts.filter(Boolean).join(" · ");

// The chosen prompt

function drawPrompt() {
  const prompt = prompts[view.index];
  const place = `${number(view.index + 1)} of ${number(recordedCount)}`;
  const title = prompt.isDryRun ? "Current prompt (a dry run)" : `Prompt ${place}`;
  const size = `${number(prompt.total)} of ${number(prompt.limit)} tokens`;
  byId("prompt-title").textContent = title;
  byId("facts").textContent = joinFacts([size, ...factsOf(prompt)]);
  chart.setAttribute("aria-valuenow", view.index + 1);
  chart.setAttribute("aria-valuetext", `${title}, ${size}`);

  fill(byId("regions"), totalsNodes(prompt.tokens, Math.max(prompt.limit, prompt.total)));
  fill(byId("assumptions"), (prompt.assumptions ?? []).map((text) => element("li", "", text)));
  // The focus would be lost with the part that has it.
  if (byId("parts").contains(document.activeElement)) byId("prompt").focus({ preventScroll: true });
  fill(byId("parts"), view.parts.map((part) => partNode(part, hitsIn)));
  byId("omitted").textContent = omissionsOf(prompt).join("\n");
}

function factsOf(prompt) {
  const facts = [];
  if (prompt.at) facts.push(`${moment(prompt.at)} UTC`);
  facts.push(...prompt.marks.slice(-MARKS_LISTED).map(markInWords));
  if (!prompt.isDryRun && !leadsTo(prompt.seq, data.head)) facts.push("on a branch that was later replaced");
  return facts;
}

function markInWords(mark) {
  if (mark.kind === "eviction") return `messages up to #${mark.through} were just evicted`;
  if (mark.kind === "reset") return "after a reset";
  return `after the handoff to “${mark.name}”`;
}

function omissionsOf(prompt) {
  const lines = [];
  if (!view.parts.length) lines.push("This prompt has no messages.");
  for (const [reason, seqs] of Object.entries(prompt.leftOut)) {
    lines.push(`Left out (${reason}): #${seqs.join(", #")}.`);
  }
  if (prompt.unrecalled) lines.push(`Recall had no room for ${counted(prompt.unrecalled, "more passage")}.`);
  return lines;
}

/** Scrolls the prompt to a message, or else to the first match in the region, or else to the region's start. */
function reveal(region, seq) {
  const nodes = [...byId("parts").querySelectorAll(`[data-region="${region}"]`)];
  const ofMessage = nodes.find((node) => node.dataset.seq === String(seq));
  const withMatch = nodes.find((node) => node.querySelector("mark"));
  const target = ofMessage ?? withMatch ?? nodes[0];
  view.resultToReturnTo = focusedResult();
  target.focus({ preventScroll: true });
  (target.querySelector("mark") ?? target).scrollIntoView({ block: "nearest" });
}

// The results of the search

function drawResults() {
  const focused = focusedResult();
  fill(byId("results"), view.found.slice(0, view.resultsListed).map(resultNode));
  if (focused >= 0) focusResult(focused);
  byId("more").hidden = view.found.length <= view.resultsListed;
  byId("search-title").textContent = `Was it in ${nameOfPrompt(view.index)}?`;
  fill(byId("found"), searchStatus());
}

/** Says how many messages were found, and links to the regions that have the words, such as a summary or a block. */
function searchStatus() {
  if (view.query.isEmpty) return ["Search every stored message, to see whether the model had it and why."];
  const count = view.found.length ? counted(view.found.length, "message") : "No message";
  const status = [`${count} with these words.`];
  const withWords = view.parts.filter((part) => !part.seq && view.query.matchesWhole(folded(contentOfPart(part))));
  if (withWords.length) status.push(` In ${nameOfPrompt(view.index)} they are in:`);
  regionsOf(withWords).forEach((region, index) => {
    status.push(index ? ", " : " ", button(region, () => reveal(region)));
  });
  return status;
}

/** Returns a part's text without a section's delimiters and heading. */
function contentOfPart(part) {
  if (!part.framed) return part.text;
  return part.text.split("\n").slice(part.framed, -1).join("\n");
}

function resultNode(message) {
  const verdict = verdictOn(message, prompts[view.index], view.parts, view.quotes);
  const colour = FATE_COLOURS[verdict.fate] ?? data.colours[verdict.region];
  const badge = coloured(element("span", "badge", verdict.fate), colour);
  const origin = joinFacts([`${message.role} #${message.seq}`, message.conversation, moment(message.at)]);
  const excerpt = excerptOf(message.text);
  const why = [verdict.why, whetherWordsWereShown(message, verdict)].filter(Boolean).join(" ");
  const node = element(
    "li",
    "result",
    element("div", "", badge, element("span", "quiet", origin)),
    textNode(excerpt, hitsIn(excerpt)),
    element("div", "why quiet", why),
    actionsNode(message, verdict),
  );
  node.dataset.seq = message.seq;
  node.tabIndex = -1;
  return node;
}

function actionsNode(message, verdict) {
  const node = element("div", "actions");
  if (verdict.region) {
    node.append(button(`Show in ${nameOfPrompt(view.index)}`, () => reveal(verdict.region, message.seq)));
  }
  const own = ownPromptOf(message);
  if (own >= 0 && own !== view.index) {
    node.append(address.link(`Go to ${nameOfPrompt(own)}, ${OWN_PROMPT_LINKS[message.role]}`, addressOfPrompt(own)));
  }
  return node;
}

/** Returns a stretch of the text, on one line, with the first match a third of the way in. */
function excerptOf(text) {
  let start = 0;
  if (text.length > EXCERPT_LENGTH) {
    const [firstMatch] = hitsIn(text)[0] ?? [0];
    start = Math.max(0, Math.floor(firstMatch - EXCERPT_LENGTH / 3));
  }
  const end = start + EXCERPT_LENGTH;
  const stretch = text.slice(start, end).replace(/\s+/g, " ");
  return `${start > 0 ? "…" : ""}${stretch}${end < text.length ? "…" : ""}`;
}

/** Where the prompt had only a part or a summary of a message, says whether the words of the search were in that. */
function whetherWordsWereShown(message, { region, shown }) {
  const { query } = view;
  const messageText = foldedTextOf(message);
  if (shown === undefined || !query.matches(messageText)) return "";
  const hasAllOfIt = shown.includes(message.text.trim());
  const hasWords = query.matchesWhole(messageText) ? query.matchesWhole(folded(shown)) : query.matches(folded(shown));
  if (region === "summary") {
    if (hasAllOfIt) return "The summary has its text.";
    if (hasWords) return "Your words are in the summary, perhaps from another message.";
    return "Your words are not in the summary.";
  }
  if (hasAllOfIt) return "";
  return hasWords ? "Your words are in the part that was shown." : "Your words are not in the part that was shown.";
}

/** Returns the index of the result that has the focus, or -1. */
function focusedResult() {
  return [...byId("results").children].findIndex((result) => result.contains(document.activeElement));
}

function focusResult(index) {
  (byId("results").children[index] ?? byId("search")).focus();
}

// What the user does

/** Shows the prompt with this index, or the nearest one that exists. */
function select(wanted) {
  const index = Math.max(0, Math.min(prompts.length - 1, wanted));
  if (!Number.isInteger(index) || index === view.index) return;
  view.index = index;
  view.parts = partsOfPrompt(index);
  view.quotes = quotesIn(prompts[index]);
  address.write(addressOfPrompt(index));
  if (document.activeElement !== byId("number")) byId("number").value = index + 1;
  byId("previous").ariaDisabled = index === 0;
  byId("next").ariaDisabled = index === prompts.length - 1;
  drawChart(index);
  drawPrompt();
  drawResults();
}

/** Goes to the next prompt that follows an eviction. After the last one, it starts again from the first. */
function selectNextEviction() {
  const next = prompts.findIndex((prompt, index) => index > view.index && followsEviction(prompt));
  const first = prompts.findIndex(followsEviction);
  if (first >= 0) select(next >= 0 ? next : first);
}

function onSearch() {
  view.query = new Query(byId("search").value);
  view.found = findMessages(view.query);
  view.resultsListed = FIRST_RESULTS;
  address.write(addressOfPrompt(view.index));
  drawPrompt();
  drawResults();
}

function onShowMore() {
  const firstNew = view.resultsListed;
  view.resultsListed += MORE_RESULTS;
  drawResults();
  focusResult(firstNew);
}

/** Shows the prompt and the search that the URL names. By default that is the last recorded prompt. */
function onAddress() {
  const named = address.read();
  const promptNumber = parseInt(named.get("prompt"), 10) || recordedCount;
  select(promptNumber - 1);
  const typed = named.get("search") ?? "";
  if (typed !== byId("search").value) {
    byId("search").value = typed;
    onSearch();
  }
}

/** Enter goes from the search field to its first result, and from a result to its place in the prompt. */
function onEnter(event) {
  const { target } = event;
  if (!target.matches("input, .result")) return;
  event.preventDefault();
  if (target.matches(".result")) target.querySelector(".link")?.click();
  else if (target.id === "search") focusResult(0);
  else byId("prompt").focus();
}

/** Escape goes back the way that Enter came. It does not clear the search. */
function onEscape(event) {
  const { target } = event;
  event.preventDefault();
  if (target.closest("#prompt") && !view.query.isEmpty) focusResult(view.resultToReturnTo);
  else if (target.closest(".result")) byId("search").focus();
  else byId("prompt").focus();
}

const stepBy = (steps) => () => select(view.index + steps);
const pageKeyStep = Math.ceil(prompts.length / PAGE_KEY_STEPS);
const KEYS = { j: stepBy(1), k: stepBy(-1), e: selectNextEviction, "/": () => byId("search").focus() };
const CHART_KEYS = {
  ArrowLeft: stepBy(-1),
  ArrowDown: stepBy(-1),
  ArrowRight: stepBy(1),
  ArrowUp: stepBy(1),
  PageDown: stepBy(-pageKeyStep),
  PageUp: stepBy(pageKeyStep),
  Home: () => select(0),
  End: () => select(prompts.length - 1),
};

function onKey(event) {
  if (event.isComposing) return;
  if (event.key === "Enter") onEnter(event);
  if (event.key === "Escape") onEscape(event);
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input")) return;
  const action = KEYS[event.key] ?? (event.target === chart && CHART_KEYS[event.key]);
  if (action) {
    event.preventDefault();
    action();
  }
}

// Starting

function drawTotals() {
  const user = data.user && `user ${data.user}`;
  const replaced = data.replacedMessages && counted(data.replacedMessages, "replaced message");
  byId("totals").textContent = joinFacts([user, ...data.totals, replaced]);
}

function drawLegend() {
  const usedRegions = regions.filter((_, index) => prompts.some((prompt) => prompt.tokens[index]));
  const items = usedRegions.map((region) => legendItem(region, region));
  items.push(element("li", "", "▼ eviction"));
  if (data.marks.some((mark) => mark.kind !== "eviction")) {
    const diamond = element("span", "", "◆");
    diamond.style.color = data.colours.handoff;
    items.push(element("li", "", diamond, " handoff or reset"));
  }
  fill(byId("legend"), items);
}

function connectControls() {
  const selectUnderPointer = (event) => {
    if (event.buttons === 1) select(promptAt(event));
  };
  chart.setAttribute("aria-valuemax", prompts.length);
  chart.onpointerdown = selectUnderPointer;
  chart.onpointermove = selectUnderPointer;
  byId("eviction").ariaDisabled = !prompts.some(followsEviction);
  byId("eviction").onclick = selectNextEviction;
  byId("previous").onclick = stepBy(-1);
  byId("next").onclick = stepBy(1);
  byId("number").max = prompts.length;
  byId("number").oninput = (event) => select(event.target.valueAsNumber - 1);
  byId("number").onblur = (event) => {
    event.target.value = view.index + 1;
  };
  byId("search").oninput = onSearch;
  byId("more").onclick = onShowMore;
  document.onkeydown = onKey;
  window.onhashchange = onAddress;
}

function start() {
  drawTotals();
  if (!prompts.length) {
    byId("prompt-title").textContent =
      "No prompt is recorded, and the current one does not fit. Give a larger --max-tokens.";
    byId("search").disabled = true;
    return;
  }
  drawLegend();
  connectControls();
  onAddress();
  new ResizeObserver(() => drawChart(view.index)).observe(chart);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => drawChart(view.index);
}

start();
