// Draws the stacked chart of each prompt's tokens. With more prompts than pixels, a column shows its largest prompt.

const chart = byId("chart");
const MARGIN = { left: 52, right: 6, top: 18, bottom: 20 };
// These widths are in pixels.
const MIN_COLUMN_WIDTH_FOR_GAP = 5;
const EVICTION_MARK_WIDTH = 12;
const AXIS_LABEL_WIDTH = 70;

const largestLimit = prompts.reduce((largest, prompt) => Math.max(largest, prompt.limit), 1);
const plotWidth = () => Math.max(1, chart.clientWidth - MARGIN.left - MARGIN.right);

/** Returns the index of the prompt under the pointer. */
function promptAt(event) {
  return Math.floor(((event.offsetX - MARGIN.left) / plotWidth()) * prompts.length);
}

/** The chart's canvas, cleared and sized for one drawing. */
class Plot {
  constructor() {
    this.pixelRatio = window.devicePixelRatio;
    chart.width = chart.clientWidth * this.pixelRatio;
    chart.height = chart.clientHeight * this.pixelRatio;
    this.width = plotWidth();
    this.bottom = chart.clientHeight - MARGIN.bottom;
    this.columns = Math.min(prompts.length, Math.floor(this.width));
    this.gap = this.width / this.columns >= MIN_COLUMN_WIDTH_FOR_GAP ? 1 : 0;

    const style = getComputedStyle(chart);
    this.ink = style.getPropertyValue("--ink");
    this.quiet = style.getPropertyValue("--quiet");
    this.line = style.getPropertyValue("--line");
    this.pen = chart.getContext("2d");
    this.pen.scale(this.pixelRatio, this.pixelRatio);
    this.pen.font = `11px ${style.fontFamily}`;
  }

  /** Returns the x of the middle of the prompt with this index. */
  middleOf(index) {
    return MARGIN.left + ((index + 0.5) / prompts.length) * this.width;
  }

  /** Returns the x at which a column starts, on a whole pixel of the screen so that its edge is sharp. */
  edgeOf(column) {
    const x = MARGIN.left + (column / this.columns) * this.width;
    return Math.round(x * this.pixelRatio) / this.pixelRatio;
  }

  y(tokens) {
    return this.bottom - (tokens / largestLimit) * (this.bottom - MARGIN.top);
  }

  box(colour, x, y, width, height) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  }

  label(colour, align, text, x, y) {
    this.pen.fillStyle = colour;
    this.pen.textAlign = align;
    this.pen.fillText(text, x, y);
  }
}

function drawChart(selected) {
  const plot = new Plot();
  drawTokenAxis(plot);
  drawColumns(plot);
  drawPromptAxis(plot);
  outlinePrompt(plot, selected);
}

function drawTokenAxis(plot) {
  for (const tokens of [0, Math.round(largestLimit / 2), largestLimit]) {
    plot.box(plot.line, MARGIN.left, plot.y(tokens), plot.width, 1);
    plot.label(plot.quiet, "right", number(tokens), MARGIN.left - 8, plot.y(tokens) + 4);
  }
}

function drawColumns(plot) {
  const hasRoomForTriangles = prompts.filter(followsEviction).length * EVICTION_MARK_WIDTH <= plot.width;
  const firstPromptOf = (column) => Math.floor((column * prompts.length) / plot.columns);
  for (let column = 0; column < plot.columns; column++) {
    const group = prompts.slice(firstPromptOf(column), firstPromptOf(column + 1));
    const largest = group.reduce((best, prompt) => (prompt.total > best.total ? prompt : best));
    const left = plot.edgeOf(column);
    const width = plot.edgeOf(column + 1) - left;
    drawStack(plot, largest, left, width);

    const middle = left + width / 2;
    if (group.some(followsEviction)) {
      if (hasRoomForTriangles) plot.label(plot.ink, "center", "▼", middle, 13);
      else plot.box(plot.ink, left, 7, 1, 6);
    }
    if (group.some(followsAnchor)) plot.label(data.colours.handoff, "center", "◆", middle, plot.bottom + 9);
  }
}

/** Draws a prompt's regions from the bottom up, and a line at its budget. A dry run is pale. */
function drawStack(plot, prompt, left, width) {
  plot.pen.globalAlpha = prompt.isDryRun ? 0.5 : 1;
  let tokensBelow = 0;
  prompt.tokens.forEach((tokens, index) => {
    const top = plot.y(tokensBelow + tokens);
    if (tokens) plot.box(data.colours[regions[index]], left, top, width - plot.gap, plot.y(tokensBelow) - top);
    tokensBelow += tokens;
  });
  plot.pen.globalAlpha = 1;
  plot.box(plot.quiet, left, plot.y(prompt.limit), width, 1);
}

function drawPromptAxis(plot) {
  // The step is the smallest of 1, 2, 5, 10, 20 and so on that leaves room for each label.
  const smallestStep = Math.max(1, (prompts.length * AXIS_LABEL_WIDTH) / plot.width);
  const powerOfTen = 10 ** Math.floor(Math.log10(smallestStep));
  const step = powerOfTen * [1, 2, 5, 10].find((factor) => factor * powerOfTen >= smallestStep);
  for (let index = step - 1; index < prompts.length; index += step) {
    const x = plot.middleOf(index);
    const text = prompts[index].isDryRun ? "now" : number(index + 1);
    if (x < chart.clientWidth - 16) plot.label(plot.quiet, "center", text, x, plot.bottom + 19);
  }
}

function outlinePrompt(plot, index) {
  const width = Math.max(3, plot.width / prompts.length);
  const left = plot.middleOf(index) - width / 2 - plot.gap / 2;
  plot.pen.strokeStyle = plot.ink;
  plot.pen.lineWidth = 1.5;
  plot.pen.strokeRect(left, MARGIN.top - 2, width, plot.bottom - MARGIN.top + 3);
}
