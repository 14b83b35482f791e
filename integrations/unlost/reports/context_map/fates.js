// What each prompt held, and what became of each message. Nothing here touches the page.

const messages = data.messages.map(([seq, role, at, tokens, text]) => ({ seq, role, at, tokens, text: data.texts[text] }));
const bySeq = new Map(messages.map((message) => [message.seq, message]));
const prompts = data.prompts.map((prompt) => ({
  head: 0, start: 0, leftOut: {}, recalled: [], marks: [],
  ...prompt,
  total: prompt.tokens.reduce((sum, tokens) => sum + tokens, 0),
}));

/** How many of the sorted values come before `seq`. */
function countBefore(values, seq, key = (value) => value.seq) {
  let low = 0, high = values.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key(values[middle]) < seq) low = middle + 1;
    else high = middle;
  }
  return low;
}

// An eviction or an anchor is marked on the first prompt after it. A dry run's eviction is not on the tape.
for (const [seq, kind, detail] of data.marks) prompts[countBefore(prompts, seq)]?.marks.push({ kind, detail });
if (prompts.at(-1)?.assumes && prompts.at(-1).evicts) prompts.at(-1).marks.push({ kind: "eviction", detail: prompts.at(-1).start });

const QUOTING = ["restated", "notes", "reminder"];
const evicts = (prompt) => prompt.marks.some((mark) => mark.kind === "eviction");
const tokensOf = (prompt, region) => prompt.tokens[regions.indexOf(region)];

/** Whether `seq` is on the path that ends at `tip`. A branch entry follows the place that it names. */
function leadsTo(seq, tip) {
  while (seq <= tip) {
    const jump = data.jumps[countBefore(data.jumps, tip + 1, (pair) => pair[0]) - 1];
    if (!jump || jump[0] <= seq) return true;
    tip = Math.min(jump[1], jump[0] - 1);
  }
  return false;
}

function passage(number) {
  const [seq, start, stop, conversation, role, at, text] = data.passages[number];
  if (conversation !== undefined) return { seq, start, conversation, role, at, text };
  const message = bySeq.get(seq);
  // The offsets count code points, and JavaScript counts UTF-16 units.
  return { ...message, start, text: Array.from(message.text.slice(0, 2 * stop)).slice(start, stop).join("") };
}

/** The prompt's parts from head to tail, with the question under the handle that it was then given. */
function sentIn(index) {
  const parts = partsOf(data, prompts, index), asked = parts.findLast((part) => part.region === "question");
  if (asked) asked.seq = prompts[index].question;
  return parts;
}

/** The index of the prompt that a message first stood in or, for a reply, that it answered. */
function promptOf({ seq, role }) {
  const next = countBefore(prompts, seq);
  if (role === "assistant") return prompts[next - 1] && !(messages[countBefore(messages, seq) - 1]?.seq > prompts[next - 1].seq) ? next - 1 : -1;
  const prompt = prompts[next];
  return prompt && (prompt.question === seq || (seq <= prompt.head && leadsTo(seq, prompt.head))) ? next : -1;
}

function recallOf(seq, prompt) {
  if (prompt.recallOff) return "Recall was off.";
  if (prompt.noRoom?.includes(seq)) return "Recall found it, but had no room for it.";
  const unknown = prompt.unrecalled && !prompt.noRoom; // An older record holds only the count.
  return unknown ? "Recall either did not find it or had no room for it." : "Recall did not find it.";
}

/** What became of a message in a prompt: {fate, why}, with the region that showed it and the text shown, if any. */
function fateOf(message, prompt, parts) {
  const { seq } = message;
  const absent = (why) => ({ fate: "absent", why });
  if (message.conversation !== undefined) {
    return prompt.recalled.includes(message.passage)
      ? { fate: "recalled", region: "recalled", why: "Recall brought it in, because it bears on the question." }
      : absent("It is from outside this conversation's messages, and was recalled only for other prompts.");
  }
  const part = parts.find((one) => one.seq === seq);
  const recalled = prompt.recalled.filter((n) => data.passages[n][0] === seq && data.passages[n].length === 3);
  if (part?.cut) {
    const why = `It was shortened from ${number(message.tokens)} to ${number(part.tokens)} tokens.`;
    const shown = [part.text, ...recalled.map((n) => passage(n).text)].join("\n");
    return { fate: "cut", region: part.region, shown, why: why + (recalled.length ? " Recall brought back more of it." : "") };
  }
  if (part?.region === "question") {
    return { fate: "the question", region: "question", why: "It was the incoming question, word for word." };
  }
  if (part) return { fate: "in the queue", region: "queue", why: "The model saw it word for word." };
  if (seq > prompt.head) return absent("It was stored after this prompt was made.");
  if (!leadsTo(seq, prompt.head)) return absent("It is on another branch: an edit or a retry had replaced it.");
  if (message.role === "system") {
    return message.text && parts.some((one) => one.region === "system" && one.text.includes(message.text))
      ? { fate: "in the system text", region: "system", why: "Instructions are never evicted." }
      : absent("Later instructions had replaced it.");
  }
  if (recalled.length) {
    const shown = recalled.map((n) => passage(n).text).join("");
    const whole = shown.length >= message.text.trim().length;
    const why = `It had left the queue, and recall brought back ${whole ? "all" : "part"} of it for this question.`;
    return { fate: "recalled", region: "recalled", shown, why };
  }
  const kept = data.earlier[prompt.earlier ?? 0].filter((n) => data.passages[n][0] === seq && data.passages[n].length === 3);
  if (kept.length) {
    const shown = kept.map((n) => passage(n).text).join(" ");
    const whole = message.role === "user" && shown.length >= message.text.trim().length;
    return { fate: "quoted", region: "earlier", shown, why: `It had left the queue, and ${whole ? "all" : "part"} of it is quoted under “earlier”.` };
  }
  const quoting = parts.find((one) => QUOTING.includes(one.region) && message.text.trim() && one.text.includes(message.text.trim()));
  if (quoting && message.role === "user") {
    return { fate: "quoted", region: quoting.region, why: `It had left the queue, and is quoted under “${quoting.region}”.` };
  }
  const reason = Object.keys(prompt.leftOut).find((name) => prompt.leftOut[name].includes(seq));
  if (reason) return absent(`It was left out of the queue: ${reason}.`);
  const unrecalled = recallOf(seq, prompt);
  if (prompt.anchor && seq <= prompt.anchor[0]) {
    const reset = data.marks.some(([at, kind]) => kind === "reset" && at > seq && leadsTo(at, prompt.head));
    if (reset) return absent("It came before a reset, and recall does not reach past one.");
    return absent(`It came before the handoff to “${prompt.anchor[2]}”. ${unrecalled}`);
  }
  const shown = parts.find((one) => one.region === "summary")?.text;
  if (shown === undefined) return absent(`It had been evicted, and no summary was shown. ${unrecalled}`);
  return { fate: "only summarized", region: "summary", shown, why: `It had been evicted. ${unrecalled}` };
}

const searchable = [
  ...messages,
  ...data.passages.flatMap((entry, n) => (entry.length > 3 ? [{ ...passage(n), passage: n }] : [])),
];

/** The messages that hold every word, oldest first, and whole words before others. `#12` finds that handle. */
function search(sought) {
  const handle = /^#(\d+)$/.exec(sought.words.join(" ")), named = handle && bySeq.get(Number(handle[1]));
  const found = searchable.filter((message) => sought.in((message.folded ??= folded(message.text))) && message !== named);
  const whole = new Set(found.filter((message) => sought.wholeIn(message.folded)));
  return [...(named ? [named] : []), ...whole, ...found.filter((message) => !whole.has(message))];
}
