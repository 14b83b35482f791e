// What each prompt held, and what became of each message. Nothing here touches the page.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const regions = Object.keys(data.colours);
const messages = data.messages.map(([seq, role, at, tokens, text]) => ({ seq, role, at, tokens, text }));
const bySeq = new Map(messages.map((message) => [message.seq, message]));
const prompts = data.prompts.map((prompt) => ({
  head: 0, start: 0, parts: [], queue: [], cuts: [], standIns: [], leftOut: {}, recalled: [], marks: [],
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

const evicts = (prompt) => prompt.marks.some((mark) => mark.kind === "eviction");
const tokensOf = (prompt, region) => prompt.tokens[regions.indexOf(region)];
const sectionOf = (prompt, region) => data.texts[prompt.parts.find((part) => part[0] === region)?.[2]];
const inQueue = (prompt, seq) => prompt.queue.some(([first, last]) => first <= seq && seq <= last);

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

function recalledText(prompt) {
  const lines = ["<recalled_messages>", data.recallHeading];
  let day;
  for (const found of prompt.recalled.map(passage)) {
    if (day !== (day = moment(found.at).slice(0, 10))) lines.push(`[${day}]`);
    lines.push(`${found.role}: ${found.start ? "… " : ""}${found.text.trim()}`);
  }
  return [...lines, "</recalled_messages>"].join("\n");
}

/** The prompt from head to tail, as {region, role, tokens, text}, with `seq` for a stored message. */
function partsOf(prompt) {
  const cuts = new Map(prompt.cuts.map(([seq, tokens, text]) => [seq, { tokens, text: data.texts[text], cut: true }]));
  const queue = prompt.queue
    .flatMap(([first, last]) => messages.slice(countBefore(messages, first), countBefore(messages, last + 1)))
    .filter((message) => message.role !== "system");
  const parts = [];
  let next = 0;
  for (const [region, role, text] of prompt.parts) {
    if (region === "queue") {
      for (const through = role; next < queue.length && queue[next].seq <= through; next++) {
        const message = queue[next];
        parts.push({ region, ...message, ...cuts.get(message.seq) });
        for (const [after, tokens, standIn] of prompt.standIns) {
          if (after === message.seq) parts.push({ region: "filler", role: "tool", tokens, text: data.texts[standIn] });
        }
      }
    } else if (region === "recalled") {
      parts.push({ region, role: "user", tokens: tokensOf(prompt, region), text: recalledText(prompt) });
    } else {
      parts.push({ region, role, tokens: region === "filler" ? null : tokensOf(prompt, region), text: data.texts[text] });
    }
  }
  if (prompt.question) {
    const [seq, text] = prompt.question;
    const shown = text === null ? bySeq.get(seq).text : data.texts[text];
    const cut = seq !== null && text !== null;
    parts.push({ region: "question", role: "user", seq, cut, tokens: tokensOf(prompt, "question"), text: shown });
  }
  return parts;
}

/** What became of a message in a prompt: {fate, why}, with the region that showed it and the text shown, if any. */
function fateOf(message, prompt) {
  const { seq } = message;
  const absent = (why) => ({ fate: "absent", why });
  if (message.conversation !== undefined) {
    return prompt.recalled.includes(message.passage)
      ? { fate: "recalled", region: "recalled", why: "Recall brought it in, because it bears on the question." }
      : absent("It is from outside this conversation's messages, and was recalled only for other prompts.");
  }
  if (prompt.question?.[0] === seq) {
    const shown = data.texts[prompt.question[1]];
    return shown === undefined
      ? { fate: "the question", region: "question", why: "It was the incoming question, word for word." }
      : { fate: "cut", region: "question", shown, why: "The question was too large, so its middle was left out." };
  }
  if (seq > prompt.head) return absent("It was stored after this prompt was made.");
  if (!leadsTo(seq, prompt.head)) return absent("It is on another branch: an edit or a retry had replaced it.");
  if (message.role === "system") {
    return message.text && sectionOf(prompt, "system")?.includes(message.text)
      ? { fate: "in the system text", region: "system", why: "Instructions are never evicted." }
      : absent("Later instructions had replaced it.");
  }
  const cut = prompt.cuts.find((entry) => entry[0] === seq);
  if (cut) {
    const why = `It was too large, so it was shortened from ${number(message.tokens)} to ${number(cut[1])} tokens.`;
    return { fate: "cut", region: "queue", shown: data.texts[cut[2]], why };
  }
  if (inQueue(prompt, seq)) return { fate: "in the queue", region: "queue", why: "The model saw it word for word." };
  const recalled = prompt.recalled.filter((n) => data.passages[n][0] === seq && data.passages[n].length === 3);
  if (recalled.length) {
    const shown = recalled.map((n) => passage(n).text).join("");
    const whole = shown.length >= message.text.trim().length;
    const why = `It had left the queue, and recall brought back ${whole ? "all" : "part"} of it for this question.`;
    return { fate: "recalled", region: "recalled", shown, why };
  }
  const reason = Object.keys(prompt.leftOut).find((name) => prompt.leftOut[name].includes(seq));
  if (reason) return absent(`It was left out of the queue: ${reason}.`);
  const unrecalled = prompt.recallOff ? "Recall was off." : "Recall did not pick it.";
  if (prompt.anchor && seq <= prompt.anchor[0]) {
    const reset = data.marks.some(([at, kind]) => kind === "reset" && at > seq && leadsTo(at, prompt.head));
    if (reset) return absent("It came before a reset, and recall does not reach past one.");
    return absent(`It came before the handoff to “${prompt.anchor[2]}”. ${unrecalled}`);
  }
  const shown = sectionOf(prompt, "summary");
  if (shown === undefined) return absent(`It had been evicted, and there was no room for a summary. ${unrecalled}`);
  return { fate: "only summarized", region: "summary", shown, why: `It had been evicted. ${unrecalled}` };
}

const folded = (text) => text.normalize("NFKC").toLowerCase();
const holds = (text, words) => words.every((word) => text.includes(word));
const searchable = [
  ...messages,
  ...data.passages.flatMap((entry, n) => (entry.length > 3 ? [{ ...passage(n), passage: n }] : [])),
];

/** The messages that hold every word, oldest first. `#12` finds the one with that handle. */
function search(words) {
  const handle = words.length === 1 && /^#\d+$/.test(words[0]) ? Number(words[0].slice(1)) : null;
  return searchable.filter((message) => bySeq.get(handle) === message || holds((message.folded ??= folded(message.text)), words));
}

const number = (value) => value.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const moment = (seconds) => new Date(seconds * 1000).toISOString().slice(0, 16).replace("T", " ");
