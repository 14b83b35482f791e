// Tells what became of a message in a prompt, and why. Nothing here touches the page.
//
// A verdict is {fate, why, region, shown}. `fate` is the word on the badge, and `why` explains it. `region` is where
// the prompt had the message, if it did. `shown` is the text that stood for the message, if that was not all of it.

const absent = (why) => ({ fate: "absent", why });

/** Returns the verdict on a message or an outsider, given a prompt with its parts and its quotes. */
function verdictOn(message, prompt, parts, promptQuotes) {
  if (message.outsider !== undefined) {
    return verdictOnOutsider(promptQuotes.filter((quote) => quote.outsider === message.outsider));
  }
  const ownQuotes = promptQuotes.filter((quote) => quote.seqs.includes(message.seq));
  const part = parts.find((one) => one.seq === message.seq);
  if (part) return verdictOnPart(message, part, prompt, ownQuotes);
  if (ownQuotes.length) return verdictOnQuoted(ownQuotes);

  const verdict = verdictOnMissing(message, prompt, parts);
  const correction = promptQuotes.find((quote) => quote.corrects === message.seq);
  if (correction) verdict.why += ` Its note stands under “${correction.region}”, as the app corrected it.`;
  return verdict;
}

/** The message is one of the prompt's own messages. */
function verdictOnPart(message, part, prompt, ownQuotes) {
  const { region } = part;
  if (part.cut) {
    const sentences = [`It was shortened from ${number(message.tokens)} to ${number(part.tokens)} tokens.`];
    for (const quotedIn of regionsOf(ownQuotes)) {
      if (quotedIn === "recalled") sentences.push("Recall brought back more of it.");
      else sentences.push(`It is also quoted under “${quotedIn}”.`);
    }
    return { fate: "cut", region, why: sentences.join(" "), shown: textOf([part, ...ownQuotes]) };
  }
  if (region !== "question") return { fate: "in the queue", region, why: "The model saw it word for word." };
  if (prompt.questionDiffers) {
    const why = "It was the incoming question, but the prompt had it shortened or in other words.";
    return { fate: "the question", region, why, shown: part.text };
  }
  return { fate: "the question", region, why: "It was the incoming question, word for word." };
}

/** The message had left the queue, and one or more of the prompt's sections quote it. */
function verdictOnQuoted(ownQuotes) {
  const sentences = regionsOf(ownQuotes).map((region) => {
    const extent = extentInWords(ownQuotes.filter((quote) => quote.region === region));
    if (region === "recalled") return `Recall brought back ${extent} for this question.`;
    return `${capitalized(extent)} is quoted under “${region}”.`;
  });
  const isWhole = ownQuotes.some((quote) => quote.extent === "all");
  return {
    ...badgeOfQuotes(ownQuotes),
    why: `It had left the queue. ${sentences.join(" ")}`,
    shown: isWhole ? undefined : textOf(ownQuotes),
  };
}

function verdictOnOutsider(ownQuotes) {
  if (!ownQuotes.length) return absent("It is none of this conversation's messages, and only other prompts quote it.");
  const sentences = regionsOf(ownQuotes).map((region) => {
    if (region === "recalled") return "Recall brought it in, because it bears on the question.";
    return `It is quoted under “${region}”.`;
  });
  return { ...badgeOfQuotes(ownQuotes), why: sentences.join(" "), shown: textOf(ownQuotes) };
}

/** The prompt's record names the message neither among its messages nor among its quotes. */
function verdictOnMissing(message, prompt, parts) {
  const { seq } = message;
  if (seq > prompt.head) return absent("It was stored after this prompt was made.");
  if (!leadsTo(seq, prompt.head)) return absent("It is on another branch: an edit or a retry had replaced it.");

  // The record holds the system text and consolidation's restatement as plain text, and does not say which messages
  // they were made from. Only for these two regions must the text itself tell.
  const words = message.text.trim();
  const isWrittenIn = (region) => words && parts.some((part) => part.region === region && part.text.includes(words));
  if (message.role === "system") {
    if (!isWrittenIn("system")) return absent("Later instructions had replaced it.");
    return { fate: "in the system text", region: "system", why: "Instructions are never evicted." };
  }
  if (message.role === "user" && isWrittenIn("restated")) {
    return { fate: "quoted", region: "restated", why: "It had left the queue. It is quoted under “restated”." };
  }

  const reason = Object.keys(prompt.leftOut).find((name) => prompt.leftOut[name].includes(seq));
  if (reason) return absent(`It was left out of the queue: ${reason}.`);

  const recall = whyNotRecalled(seq, prompt);
  if (prompt.anchor && seq <= prompt.anchor.after) {
    const isResetSince = (mark) => mark.kind === "reset" && mark.seq > seq && leadsTo(mark.seq, prompt.head);
    if (data.marks.some(isResetSince)) return absent("It came before a reset, and recall does not reach past one.");
    return absent(`It came before the handoff to “${prompt.anchor.name}”. ${recall}`);
  }
  if (!prompt.summarized.some(([after, through]) => after < seq && seq <= through)) {
    return absent(`It had been evicted, and no summary of it was shown. ${recall}`);
  }
  const summary = parts.find((part) => part.region === "summary");
  return { fate: "only summarized", region: "summary", why: `It had been evicted. ${recall}`, shown: summary.text };
}

function whyNotRecalled(seq, prompt) {
  if (prompt.recallOff) return "Recall was off.";
  if (prompt.noRoom?.includes(seq)) return "Recall found it, but had no room for it.";
  // An older record says how many passages had no room, but not which.
  if (prompt.unrecalled && !prompt.noRoom) return "Recall either did not find it or had no room for it.";
  return "Recall did not find it.";
}

function badgeOfQuotes(someQuotes) {
  const quotedIn = regionsOf(someQuotes);
  if (quotedIn.includes("recalled")) return { fate: "recalled", region: "recalled" };
  return { fate: "quoted", region: quotedIn[0] };
}

function extentInWords(someQuotes) {
  if (someQuotes.some((quote) => quote.extent === "all")) return "all of it";
  if (someQuotes.some((quote) => quote.extent === "step")) return "the tool call with its outcome";
  return "part of it";
}

const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const regionsOf = (partsOrQuotes) => [...new Set(partsOrQuotes.map((one) => one.region))];
const textOf = (partsOrQuotes) => partsOrQuotes.map((one) => one.text).join("\n");
