// The stacked chart. With more prompts than pixels, each column shows the largest prompt that falls in it.

const chart = document.getElementById("chart");
const MARGIN = { left: 52, right: 6, top: 18, bottom: 20 };
const ceiling = prompts.reduce((most, prompt) => Math.max(most, prompt.limit), 1);
const plotWidth = () => Math.max(1, chart.clientWidth - MARGIN.left - MARGIN.right);

function promptAt(event) {
  return Math.floor(((event.offsetX - MARGIN.left) / plotWidth()) * prompts.length);
}

function drawChart(selected) {
  const scale = window.devicePixelRatio, width = plotWidth(), bottom = chart.clientHeight - MARGIN.bottom;
  chart.width = chart.clientWidth * scale;
  chart.height = chart.clientHeight * scale;
  const pen = chart.getContext("2d"), style = getComputedStyle(chart);
  const [ink, quiet, line] = ["--ink", "--quiet", "--line"].map((name) => style.getPropertyValue(name));
  const x = (index) => MARGIN.left + (index / prompts.length) * width;
  const y = (tokens) => bottom - (tokens / ceiling) * (bottom - MARGIN.top);
  const box = (colour, ...place) => { pen.fillStyle = colour; pen.fillRect(...place); };
  const label = (colour, align, ...what) => { pen.fillStyle = colour; pen.textAlign = align; pen.fillText(...what); };
  pen.scale(scale, scale);
  pen.font = `11px ${style.fontFamily}`;

  for (const tokens of [0, Math.round(ceiling / 2), ceiling]) {
    box(line, MARGIN.left, y(tokens), width, 1);
    label(quiet, "right", number(tokens), MARGIN.left - 8, y(tokens) + 4);
  }
  const columns = Math.min(prompts.length, Math.floor(width)), gap = width / columns >= 5 ? 1 : 0;
  const edge = (column) => Math.round((MARGIN.left + (column / columns) * width) * scale) / scale;
  const crowded = prompts.filter(evicts).length * 12 > width;
  for (let column = 0; column < columns; column++) {
    const group = prompts.slice(...[column, column + 1].map((c) => Math.floor((c * prompts.length) / columns)));
    const prompt = group.reduce((largest, other) => (other.total > largest.total ? other : largest));
    const left = edge(column), wide = edge(column + 1) - left;
    let below = 0;
    pen.globalAlpha = prompt.assumes ? 0.5 : 1;
    prompt.tokens.forEach((tokens, region) => {
      if (tokens) box(data.colours[regions[region]], left, y(below + tokens), wide - gap, y(below) - y(below + tokens));
      below += tokens;
    });
    pen.globalAlpha = 1;
    box(quiet, left, y(prompt.limit), wide, 1);
    if (group.some(evicts)) {
      if (crowded) box(ink, left, 7, 1, 6);
      else label(ink, "center", "▼", left + wide / 2, 13);
    }
    if (group.some((member) => member.marks.some((mark) => mark.kind !== "eviction"))) {
      label(data.colours.handoff, "center", "◆", left + wide / 2, bottom + 9);
    }
  }
  const rough = Math.max(1, (prompts.length * 70) / width), power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  for (let n = step; n <= prompts.length; n += step) {
    if (x(n - 0.5) < chart.clientWidth - 16) label(quiet, "center", prompts[n - 1].assumes ? "now" : number(n), x(n - 0.5), bottom + 19);
  }
  const wide = Math.max(3, width / prompts.length);
  pen.strokeStyle = ink;
  pen.lineWidth = 1.5;
  pen.strokeRect(x(selected + 0.5) - wide / 2 - gap / 2, MARGIN.top - 2, wide, bottom - MARGIN.top + 3);
}
