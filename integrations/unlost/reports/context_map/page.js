// Draws the context map and answers the user.

const PAGE = 50, EXCERPT = 220;
const FATE_COLOURS = { cut: data.colours.notice, absent: data.colours.filler };
const recorded = prompts.filter((prompt) => !prompt.assumes).length;
const view = { index: -1, parts: [], sought: new Words(""), found: [], listed: PAGE, origin: null };
const hitsIn = (text) => view.sought.hits(text);
const nameOf = (index) => (prompts[index].assumes ? "the current prompt" : `prompt ${number(index + 1)}`);
const placeOf = (index) => ({ prompt: index + 1, search: byId("search").value });

function markText({ kind, detail }) {
  if (kind === "eviction") return `messages up to #${detail} were just evicted`;
  return kind === "reset" ? "after a reset" : `after the handoff to “${detail}”`;
}

function drawPrompt() {
  const prompt = prompts[view.index], { parts } = view;
  const title = prompt.assumes ? "Current prompt (a dry run)" : `Prompt ${number(view.index + 1)} of ${number(recorded)}`;
  const size = `${number(prompt.total)} of ${number(prompt.limit)} tokens`;
  const replaced = !prompt.assumes && !leadsTo(prompt.seq, data.head) && "on a branch that was later replaced";
  byId("prompt-title").textContent = title;
  byId("facts").textContent = [size, prompt.at && `${moment(prompt.at)} UTC`, ...prompt.marks.slice(-3).map(markText), replaced]
    .filter(Boolean).join(" · ");
  fill(byId("regions"), totalsNodes(prompt.tokens, Math.max(prompt.limit, prompt.total)));
  byId("assumptions").replaceChildren(...(prompt.assumes ?? []).map((text) => element("li", "", text)));
  if (byId("parts").contains(document.activeElement)) byId("prompt").focus({ preventScroll: true });
  fill(byId("parts"), parts.map((part) => partNode(part, hitsIn)));
  byId("omitted").textContent = [
    !parts.length && "This prompt has no messages.",
    ...Object.entries(prompt.leftOut).map(([reason, seqs]) => `Left out (${reason}): #${seqs.join(", #")}.`),
    prompt.unrecalled && `Recall had no room for ${counted(prompt.unrecalled, "more passage")}.`,
  ].filter(Boolean).join("\n");
  chart.setAttribute("aria-valuenow", view.index + 1);
  chart.setAttribute("aria-valuetext", `${title}, ${size}`);
}

function excerpt(text) {
  const start = text.length > EXCERPT ? Math.max(0, (hitsIn(text)[0]?.[0] ?? 0) - EXCERPT / 3) | 0 : 0;
  return `${start ? "…" : ""}${text.slice(start, start + EXCERPT).replace(/\s+/g, " ")}${start + EXCERPT < text.length ? "…" : ""}`;
}

function reveal(region, seq) {
  const nodes = [...byId("parts").querySelectorAll(`[data-region="${region}"]`)];
  const node = nodes.find((one) => one.dataset.seq === String(seq)) ?? nodes.find((one) => one.querySelector("mark")) ?? nodes[0];
  view.origin = [...byId("results").children].findIndex((result) => result.contains(document.activeElement));
  node.focus({ preventScroll: true });
  (node.querySelector("mark") ?? node).scrollIntoView({ block: "nearest" });
}

/** Whether what was sought is in the summary, or in the part of the message that the prompt showed. */
function survival(message, region, shown) {
  const { sought } = view;
  if (shown === undefined || !sought.in(message.folded ?? "")) return "";
  const whole = shown.includes(message.text.trim());
  const there = sought.wholeIn(message.folded) ? sought.wholeIn(folded(shown)) : sought.in(folded(shown));
  if (region !== "summary") return whole ? "" : ` Your words are ${there ? "" : "not "}in the part that was shown.`;
  if (whole) return " The summary has its text.";
  return there ? " Your words are in the summary, perhaps from another message." : " Your words are not in the summary.";
}

function resultNode(message) {
  const { fate, why, region, shown } = fateOf(message, prompts[view.index], view.parts);
  const origin = [`${message.role} #${message.seq}`, message.conversation, moment(message.at)].filter(Boolean).join(" · ");
  const badge = coloured(element("span", "badge", fate), FATE_COLOURS[fate] ?? data.colours[region]);
  const text = excerpt(message.text), actions = element("div", "actions");
  if (region) actions.append(button(`Show in ${nameOf(view.index)}`, () => reveal(region, message.seq)));
  const own = message.conversation === undefined && message.role !== "system" ? promptOf(message) : -1;
  if (own >= 0 && own !== view.index) {
    const where = { user: "where it was asked", assistant: "which it answered", tool: "which first had it" }[message.role];
    actions.append(address.link(`Go to ${nameOf(own)}, ${where}`, placeOf(own)));
  }
  const node = element("li", "result", element("div", "", badge, element("span", "quiet", origin)),
    textNode(text, hitsIn(text)), element("div", "why quiet", why + survival(message, region, shown)), actions);
  node.dataset.seq = message.seq;
  node.tabIndex = -1;
  return node;
}

const focusResult = (index) => (byId("results").children[index] ?? byId("search")).focus();

function drawResults() {
  const { found, sought, listed } = view, name = nameOf(view.index);
  const focused = [...byId("results").children].findIndex((result) => result.contains(document.activeElement));
  fill(byId("results"), found.slice(0, listed).map(resultNode));
  if (focused >= 0) focusResult(focused);
  byId("more").hidden = found.length <= listed;
  byId("search-title").textContent = `Was it in ${name}?`;
  const holding = view.parts.filter((part) => !part.seq && sought.wholeIn(folded(contentOf(part))));
  const places = [...new Set(holding.map((part) => part.region))];
  byId("found").textContent = sought.words.length
    ? `${found.length ? counted(found.length, "message") : "No message"} with these words.${places.length ? ` In ${name} they are in:` : ""}`
    : "Search every stored message, to see whether the model had it and why.";
  byId("found").append(...places.flatMap((region) => [" ", button(region, () => reveal(region))]));
}

const contentOf = ({ text, framed }) => (framed ? text.split("\n").slice(framed, -1).join("\n") : text);

function select(index) {
  index = Math.max(0, Math.min(prompts.length - 1, index));
  if (!Number.isInteger(index) || index === view.index) return;
  view.index = index;
  view.parts = sentIn(index);
  address.write(placeOf(index));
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
  view.sought = new Words(byId("search").value);
  view.found = search(view.sought);
  address.write(placeOf(view.index));
  view.listed = PAGE;
  drawPrompt();
  drawResults();
}

function onAddress() {
  const named = address.read(), typed = named.get("search") ?? "";
  select((parseInt(named.get("prompt"), 10) || recorded) - 1);
  if (typed !== byId("search").value) {
    byId("search").value = typed;
    onSearch();
  }
}

/** Enter goes on to what a field or a result leads to, and Escape goes back. Neither drops the focus or the search. */
function onEnterOrEscape(event) {
  const { target, key } = event, result = target.closest(".result");
  if (key === "Escape") {
    event.preventDefault();
    if (target.closest("#prompt") && view.sought.words.length) focusResult(view.origin);
    else (result ? byId("search") : byId("prompt")).focus();
  } else if (target.matches("input") || target === result) {
    event.preventDefault();
    if (result) result.querySelector(".link")?.click();
    else if (target.id === "search") focusResult(0);
    else byId("prompt").focus();
  }
}

function onKey(event) {
  if (event.isComposing) return;
  if (event.key === "Enter" || event.key === "Escape") onEnterOrEscape(event);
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
    focusResult(view.listed - 4 * PAGE);
  };
  document.onkeydown = onKey;
  window.onhashchange = onAddress;
  onAddress();
  new ResizeObserver(() => drawChart(view.index)).observe(chart);
  matchMedia("(prefers-color-scheme: dark)").onchange = () => drawChart(view.index);
}

start();
