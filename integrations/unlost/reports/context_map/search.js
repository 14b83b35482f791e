// Finds the messages that hold the words of a search, whatever their case and width. Nothing here touches the page.

// These scripts put no space around a word, or join particles to it, so a match may start or end anywhere in them.
const UNSPACED_SCRIPTS = [
  "Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Arabic", "Hebrew",
];
const UNSPACED_LETTER = `[${UNSPACED_SCRIPTS.map((script) => `\\p{scx=${script}}`).join("")}]`;
/** The pattern of a letter, digit or accent of any other script. */
const LETTER = `(?!${UNSPACED_LETTER})[\\p{L}\\p{N}\\p{M}]`;
const STARTS_WITH_LETTER = new RegExp(`^${LETTER}`, "u");
const ENDS_WITH_LETTER = new RegExp(`${LETTER}$`, "u");
/** A character with those that folding may merge into it: accents, Japanese voicing marks, and Korean vowels. */
const CHARACTER_WITH_MARKS = /[^][\p{M}\uff9e\uff9f\u1160-\u11ff]*/gu;

/** Returns text in the form that is compared: in lower case, at normal width, and with one kind of Greek sigma. */
const folded = (text) => text.normalize("NFKC").toLowerCase().replaceAll("ς", "σ");

function wordStartPattern(word) {
  const literal = word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return STARTS_WITH_LETTER.test(word) ? `(?<!${LETTER})${literal}` : literal;
}

function wholeWordPattern(word) {
  return ENDS_WITH_LETTER.test(word) ? `${wordStartPattern(word)}(?!${LETTER})` : wordStartPattern(word);
}

/** What the user typed. A word matches where a word starts, so "peanut" finds "peanuts" and "cat" misses "location". */
class Query {
  constructor(typed) {
    this.words = folded(typed).split(/\s+/).filter(Boolean);
    this.isEmpty = this.words.length === 0;
    this.wordStarts = this.words.map((word) => new RegExp(wordStartPattern(word), "u"));
    this.wholeWords = this.words.map((word) => new RegExp(wholeWordPattern(word), "u"));
    const longestFirst = this.words.map(wordStartPattern).sort((a, b) => b.length - a.length);
    this.anyWord = new RegExp(longestFirst.join("|"), "gu");
  }

  /** Whether folded text has every word, at least as the start of a longer one. */
  matches(foldedText) {
    return !this.isEmpty && this.wordStarts.every((pattern) => pattern.test(foldedText));
  }

  /** Whether folded text has every word as a whole word. */
  matchesWhole(foldedText) {
    return !this.isEmpty && this.wholeWords.every((pattern) => pattern.test(foldedText));
  }

  /** Returns the [start, end] of each match in text that is not folded. */
  hits(text) {
    if (this.isEmpty || folded(text).search(this.anyWord) < 0) return [];

    // Folding changes lengths, so each unit of the folded text remembers which stretch of the text it came from.
    let foldedText = "";
    const sourceStarts = [];
    const sourceEnds = [];
    for (const character of text.matchAll(CHARACTER_WITH_MARKS)) {
      foldedText += folded(character[0]);
      while (sourceStarts.length < foldedText.length) {
        sourceStarts.push(character.index);
        sourceEnds.push(character.index + character[0].length);
      }
    }

    const hits = [];
    let previousEnd = 0;
    for (const match of foldedText.matchAll(this.anyWord)) {
      const start = Math.max(sourceStarts[match.index], previousEnd);
      previousEnd = sourceEnds[match.index + match[0].length - 1];
      hits.push([start, previousEnd]);
    }
    return hits;
  }
}

/** Returns a message's folded text, which is worked out once. */
function foldedTextOf(message) {
  message.foldedText ??= folded(message.text);
  return message.foldedText;
}

/** Returns the messages that hold every word: first those with whole words, each group oldest first. */
function findMessages(query) {
  const handle = /^#(\d+)$/.exec(query.words.join(" "));
  const named = handle && messageBySeq.get(Number(handle[1]));
  const withWholeWords = [];
  const withWordStarts = [];
  for (const message of [...messages, ...outsiders]) {
    const text = foldedTextOf(message);
    if (message === named || !query.matches(text)) continue;
    if (query.matchesWhole(text)) withWholeWords.push(message);
    else withWordStarts.push(message);
  }
  const found = [...withWholeWords, ...withWordStarts];
  return named ? [named, ...found] : found;
}
