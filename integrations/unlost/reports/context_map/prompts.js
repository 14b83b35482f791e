// Unpacks the page's data, which page.py wrote, into messages, quotes and prompts. Nothing here touches the page.
// A seq is an entry's number on the tape. Users know a message's seq as its handle.

/** This conversation's messages on every branch, oldest first. */
const messages = data.messages.map(([seq, role, at, tokens, text]) => {
  return { seq, role, at, tokens, text: data.texts[text] };
});
const messageBySeq = new Map(messages.map((message) => [message.seq, message]));

/**
 * Everything that any prompt quoted. A quote of this conversation's messages has their `seqs`, and an `extent`: "all",
 * "part", or "step" for a tool call with its outcome. Any other quote has the index of its `outsider`, and a corrected
 * note also has the seq of the message that it `corrects`.
 */
const quotes = data.quotes.map((quote) => ({ seqs: [], ...quote, text: data.texts[quote.text] }));

/** Other conversations' messages, corrected notes and handoff states. The page has only what was quoted of them. */
const outsiders = data.outsiders.map((outsider, index) => ({ ...outsider, outsider: index, text: "" }));
for (const quote of quotes) {
  const outsider = outsiders[quote.outsider];
  if (!outsider || outsider.text.includes(quote.text)) continue;
  const isLonger = quote.text.includes(outsider.text);
  outsider.text = isLonger ? quote.text : `${outsider.text}\n${quote.text}`;
}

/**
 * The recorded prompts, oldest first. The last may be a dry run, which has `assumptions`. These fields are optional:
 *   head, start      The tape's last seq when the prompt was built, and the last seq that had left the queue.
 *   question         The seq under which the prompt's new question was stored afterwards.
 *   questionDiffers  Whether the prompt had that question in other words than the stored ones.
 *   quoted           For each region that quotes messages, the index of its list in `data.quoteLists`.
 *   summarized       The [after, through] range of seqs of each summary.
 *   leftOut          For each reason, the seqs that were left out of the queue.
 *   unrecalled       How many passages recall found but had no room for. `noRoom` lists their seqs.
 *   anchor           The handoff or reset that began the phase, as {after, name}.
 */
const prompts = data.prompts.map((prompt) => ({
  head: 0,
  start: 0,
  quoted: {},
  summarized: [],
  leftOut: {},
  marks: [],
  ...prompt,
  isDryRun: Boolean(prompt.assumptions),
  total: prompt.tokens.reduce((sum, tokens) => sum + tokens, 0),
}));

/** Returns how many of the sorted values come before `seq`. */
function countBefore(values, seq, seqOf = (value) => value.seq) {
  let low = 0;
  let high = values.length;
  while (low < high) {
    const middle = Math.floor((low + high) / 2);
    if (seqOf(values[middle]) < seq) low = middle + 1;
    else high = middle;
  }
  return low;
}

// An eviction, a handoff or a reset is marked on the first prompt after it. A dry run's eviction is not on the tape.
for (const mark of data.marks) prompts[countBefore(prompts, mark.seq)]?.marks.push(mark);
for (const prompt of prompts) {
  if (prompt.isDryRun && prompt.evicts) prompt.marks.push({ kind: "eviction", through: prompt.start });
}

const followsEviction = (prompt) => prompt.marks.some((mark) => mark.kind === "eviction");
const followsAnchor = (prompt) => prompt.marks.some((mark) => mark.kind !== "eviction");

/** Whether `seq` is in the history that ends at `tip`. An edit or a retry jumps back, and skips what it replaces. */
function leadsTo(seq, tip) {
  while (seq <= tip) {
    const jumpsUpToTip = countBefore(data.jumps, tip + 1, ([from]) => from);
    if (jumpsUpToTip === 0) return true;
    const [from, to] = data.jumps[jumpsUpToTip - 1];
    if (from <= seq) return true;
    tip = Math.min(to, from - 1);
  }
  return false;
}

/** Returns a prompt's parts from head to tail. Its new question has the seq that it was stored under afterwards. */
function partsOfPrompt(index) {
  const parts = partsOf(data, prompts, index);
  const question = parts.findLast((part) => part.region === "question");
  if (question) question.seq = prompts[index].question;
  return parts;
}

/** Returns all the quotes in a prompt, each with the region that it stands in. */
function quotesIn(prompt) {
  return Object.entries(prompt.quoted).flatMap(([region, list]) =>
    data.quoteLists[list].map((index) => ({ ...quotes[index], region })));
}

/** Returns the index of the prompt that a reply answered, or that any other message first stood in. Else it is -1. */
function ownPromptOf(message) {
  if (message.outsider !== undefined || message.role === "system") return -1;
  const next = countBefore(prompts, message.seq);
  if (message.role === "assistant") {
    // A prompt is recorded just before its reply, with no message between them.
    const recordedBefore = prompts[next - 1];
    const messageBefore = messages[countBefore(messages, message.seq) - 1];
    if (!recordedBefore || messageBefore?.seq > recordedBefore.seq) return -1;
    return next - 1;
  }
  const prompt = prompts[next];
  if (!prompt) return -1;
  return prompt.question === message.seq || leadsTo(message.seq, prompt.head) ? next : -1;
}
