// Finds a search's words in a text, whatever their case and width.

// These scripts put no space around a word, or join particles to it, so a match may start or end anywhere in them.
const JOINED = ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Arabic", "Hebrew"];
const LETTER = `(?![${JOINED.map((script) => `\\p{scx=${script}}`).join("")}])[\\p{L}\\p{N}\\p{M}]`;
const folded = (text) => text.normalize("NFKC").toLowerCase().replaceAll("ς", "σ");

/** A word matches where one starts, so "peanut" finds "peanuts" and "cat" does not find "location". */
class Words {
  constructor(typed) {
    this.words = folded(typed).split(/\s+/).filter(Boolean);
    const edged = (edge, word) => new RegExp(edge, "u").test(word);
    const starts = this.words.map((word) =>
      (edged(`^${LETTER}`, word) ? `(?<!${LETTER})` : "") + word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
    this.starts = starts.map((start) => new RegExp(start, "u"));
    this.wholes = starts.map((start, i) => new RegExp(start + (edged(`${LETTER}$`, this.words[i]) ? `(?!${LETTER})` : ""), "u"));
    this.any = new RegExp([...starts].sort((a, b) => b.length - a.length).join("|"), "gu");
  }

  /** Whether folded text has them all. */
  in(text) { return this.words.length > 0 && this.starts.every((pattern) => pattern.test(text)); }
  wholeIn(text) { return this.words.length > 0 && this.wholes.every((pattern) => pattern.test(text)); }

  /** The [start, end] of each match in `text`. Folding changes lengths, so each folded unit remembers its source. */
  hits(text) {
    if (!this.words.length || folded(text).search(this.any) < 0) return [];
    let plain = "";
    const starts = [], ends = [];
    for (const { 0: cluster, index } of text.matchAll(/[^][\p{M}\uff9e\uff9f\u1160-\u11ff]*/gu)) {
      plain += folded(cluster);
      while (starts.length < plain.length) { starts.push(index); ends.push(index + cluster.length); }
    }
    const hits = [];
    for (const { 0: match, index } of plain.matchAll(this.any)) {
      hits.push([Math.max(starts[index], hits.at(-1)?.[1] ?? 0), ends[index + match.length - 1]]);
    }
    return hits;
  }
}
