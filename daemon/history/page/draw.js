// Paints the canvases. Times are milliseconds since the first event; `state` says what is in sight.

const data = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const LEFT = 150, RIGHT = 64, ROW = 18, LEAST_LABELLED_ROW = 10;
const MARK_ROWS = [
  { label: "launches", kinds: ["launch"] },
  { label: "removals", kinds: ["removal"] },
  { label: "waits, restarts", kinds: ["waiting", "daemon"] },
  { label: "failures", kinds: ["failure"] },
];
const TONES = { launch: "busy", removal: "leaving", waiting: "pending", daemon: "faint", failure: "failure" };
const TICKS_S = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];

const state = {
  from: 0, to: data.length_ms, resource: data.resources[0], lanes: data.lanes, row: ROW,
  lane: null, mark: null, tones: {},
};

const plotWidth = () => byId("axis").clientWidth - LEFT - RIGHT;
const xOf = (t, width) => LEFT + ((t - state.from) / (state.to - state.from)) * width;
const timeAt = (x) => state.from + ((x - LEFT) / plotWidth()) * (state.to - state.from);
const number = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 2 : 0 });
const dollars = (value) =>
  "$" + value.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: value < 0.1 ? 4 : 2 });
const dateOf = (t) => new Date(data.start_ms + t);
const day = (t) => dateOf(t).toLocaleDateString("en-GB", { day: "numeric", month: "short" });
const clock = (t) => dateOf(t).toLocaleTimeString("en-GB");

/** The index of the last row at or before a time. */
function indexAt(rows, t) {
  let low = 0, high = rows.length - 1;
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (rows[middle][0] <= t) low = middle;
    else high = middle - 1;
  }
  return low;
}

function ticks() {
  const least = ((state.to - state.from) / 1000 / plotWidth()) * 85;
  const step = 1000 * (TICKS_S.find((seconds) => seconds >= least) ?? Math.ceil(least / 86400) * 86400);
  const local = data.start_ms - dateOf(state.from).getTimezoneOffset() * 60000;
  const times = [];
  for (let t = Math.ceil((state.from + local) / step) * step - local; t <= state.to; t += step) times.push(t);
  return { times, step };
}

/** A cleared canvas with the time grid on it, and what is needed to draw there. */
function surface(id, grid = true) {
  const canvas = byId(id), { clientWidth, clientHeight: height } = canvas, width = plotWidth();
  canvas.width = Math.round(clientWidth * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d"), x = (t) => Math.min(Math.max(xOf(t, width), LEFT), LEFT + width);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  const box = (tone, ...where) => {
    pen.fillStyle = state.tones[tone];
    pen.fillRect(...where);
  };
  const label = (text, left, top, align = "right", tone = "faint") => {
    pen.fillStyle = state.tones[tone];
    pen.textAlign = align;
    pen.fillText(text, left, top);
  };
  if (grid) for (const t of ticks().times) box("rule", Math.round(x(t)), 0, 1, height);
  return { pen, width, height, x, box, label };
}

/** The height of a value, on a scale that ends at a round number. */
function scale({ height, width, box, label }, most, format, onRight = false) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  const top = power * [1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10].find((factor) => factor * power >= most);
  const y = (value) => height - 7 - (value / top) * (height - 15);
  for (const value of [0, top / 2, top]) {
    if (onRight) label(format(value), LEFT + width + 8, y(value), "left");
    else {
      box("rule", LEFT, Math.round(y(value)), width, 1);
      label(format(value), LEFT - 8, y(value));
    }
  }
  return y;
}

const inSight = (rows) => rows.slice(indexAt(rows, state.from), indexAt(rows, state.to) + 1);
const highest = (rows, value) => rows.reduce((most, row) => Math.max(most, value(row)), 0);

/** Trace values that hold until the next row. */
function traceSteps({ pen, x }, rows, y) {
  rows.forEach((row, i) => {
    pen.lineTo(x(row[0]), y(row));
    pen.lineTo(x(rows[i + 1]?.[0] ?? state.to), y(row));
  });
}

function fillBetween(plot, rows, upper, lower, tone, alpha) {
  const { pen, x } = plot;
  pen.beginPath();
  traceSteps(plot, rows, upper);
  for (let i = rows.length - 1; i >= 0; i--) {
    pen.lineTo(x(rows[i + 1]?.[0] ?? state.to), lower(rows[i]));
    pen.lineTo(x(rows[i][0]), lower(rows[i]));
  }
  Object.assign(pen, { fillStyle: state.tones[tone], globalAlpha: alpha }).fill();
  pen.globalAlpha = 1;
}

function stroke({ pen }, tone, dashes, trace) {
  pen.beginPath();
  trace();
  pen.setLineDash(dashes);
  Object.assign(pen, { strokeStyle: state.tones[tone], lineWidth: 1.5, lineJoin: "round" }).stroke();
}

function drawDemand() {
  const plot = surface("demand"), rows = inSight(state.resource.rows);
  const most = highest(rows, ([, demand, , , coming]) => Math.max(demand, coming));
  const y = scale(plot, most, (value) => `${number(value)} ${state.resource.unit}`);
  fillBetween(plot, rows, (row) => y(row[1]), (row) => y(row[2]), "pending", 0.6);
  fillBetween(plot, rows, (row) => y(row[2]), () => y(0), "busy", 0.6);
  stroke(plot, "faint", [2, 3], () => traceSteps(plot, rows, (row) => y(row[4])));
  stroke(plot, "ink", [], () => traceSteps(plot, rows, (row) => y(row[3])));
}

function spentAt(t) {
  const [since, price, total] = data.spend[indexAt(data.spend, t)];
  return total + (price * Math.max(0, t - since)) / 3.6e6;
}

function drawSpend() {
  const plot = surface("spend"), rows = inSight(data.spend);
  const short = (value) => "$" + value.toLocaleString("en", { maximumSignificantDigits: 3 });
  const y = scale(plot, highest(rows, (row) => row[1]), (value) => `${short(value)}/h`);
  const total = scale(plot, spentAt(state.to), short, true);
  fillBetween(plot, rows, (row) => y(row[1]), () => y(0), "spend", 0.22);
  stroke(plot, "spend", [], () => traceSteps(plot, rows, (row) => y(row[1])));
  const times = [state.from, ...rows.slice(1).map((row) => row[0]), state.to];
  stroke(plot, "faint", [2, 3], () => times.forEach((t) => plot.pen.lineTo(plot.x(t), total(spentAt(t)))));
}

function cross({ pen }, x, y, size) {
  pen.beginPath();
  for (const side of [-size, size]) {
    pen.moveTo(x - size, y - side);
    pen.lineTo(x + size, y + side);
  }
  Object.assign(pen, { strokeStyle: state.tones.card, lineWidth: 4.5, lineCap: "round" }).stroke();
  Object.assign(pen, { strokeStyle: state.tones.failure, lineWidth: 2 }).stroke();
}

const markInSight = (mark) => mark.t >= state.from && mark.t <= state.to;

function drawMarks() {
  const plot = surface("marks"), row = plot.height / MARK_ROWS.length;
  MARK_ROWS.forEach(({ label, kinds }, index) => {
    const y = (index + 0.5) * row;
    plot.label(label, LEFT - 8, y);
    let last = -1;
    for (const mark of data.marks) {
      const x = Math.round(plot.x(mark.t));
      if (!kinds.includes(mark.kind) || !markInSight(mark) || x === last) continue;
      last = x;
      if (mark.kind === "failure") cross(plot, x, y, 3);
      else plot.box(TONES[mark.kind], x - 1, y - 5, 3, 10);
    }
    if (state.mark && kinds.includes(state.mark.kind) && markInSight(state.mark)) {
      const x = Math.round(plot.x(state.mark.t));
      stroke(plot, "ink", [], () => plot.pen.roundRect(x - 5.5, y - 7, 12, 14, 3));
    }
  });
}

function drawLane(plot, lane, top, height) {
  const { spans } = lane;
  for (let i = indexAt(spans, state.from); i < spans.length && spans[i][0] <= state.to; i++) {
    const left = plot.x(spans[i][0]), right = plot.x(spans[i + 1]?.[0] ?? lane.end);
    if (right > left) plot.box(data.states[spans[i][1]], left, top, Math.max(right - left, 0.75), height);
  }
}

function labelLane(plot, lane, y, tone) {
  const fitted = (text, room) => {
    while (text.length > 2 && plot.pen.measureText(text).width > room) text = "…" + text.slice(2);
    return text;
  };
  const id = fitted(lane.id.slice(-40), 84);
  plot.label(id, LEFT - 8, y, "right", tone);
  plot.label(fitted(lane.type.slice(-40), LEFT - 30 - plot.pen.measureText(id).width), 16, y, "left");
}

/** Only the lanes in sight are drawn, and only one to a row of pixels, so their number matters little. */
function drawLanes() {
  const plot = surface("lanes"), { lanes, row } = state, scrolled = byId("scroller").scrollTop;
  const first = Math.floor(scrolled / row), shown = lanes.slice(first, Math.ceil((scrolled + plot.height) / row));
  const topOf = (i) => Math.round(((first + i) * row - scrolled) * devicePixelRatio) / devicePixelRatio;
  const chosen = new Set(state.lane ? [state.lane.id] : state.mark?.nodes);
  const gap = row >= 12 ? 3 : row >= 4 ? 1 : 0;
  shown.forEach((lane, i) => {
    const top = topOf(i), height = topOf(i + 1) - top;
    if (chosen.has(lane.id) && row >= LEAST_LABELLED_ROW) plot.box("hover", 0, top - gap / 2, LEFT + plot.width, height);
    if (chosen.has(lane.id)) plot.box("ink", LEFT - 4, top, 2, Math.max(height - gap, 1));
    if (height > 0) drawLane(plot, lane, top, height - gap);
    if (row >= LEAST_LABELLED_ROW) labelLane(plot, lane, top + (height - gap) / 2, chosen.has(lane.id) ? "ink" : "faint");
  });
  shown.forEach((lane, i) => {
    if (lane === state.lane && row < LEAST_LABELLED_ROW) plot.box("ink", LEFT - 4, topOf(i), plot.width + 4, 1);
    for (const mark of lane.marks) {
      if (mark.kind === "failure" && markInSight(mark)) cross(plot, plot.x(mark.t), topOf(i) + (row - gap) / 2, 3);
    }
  });
  if (row < LEAST_LABELLED_ROW) {
    for (let i = 0; i < shown.length; i += Math.ceil(28 / row)) labelLane(plot, shown[i], topOf(i) + 6, "faint");
  }
  if (!lanes.length) plot.label("No nodes here", LEFT + plot.width / 2, plot.height / 2, "center");
}

function drawAxis() {
  const plot = surface("axis", false), { times, step } = ticks();
  for (const t of times) {
    const text = clock(t) === "00:00:00" || step >= 864e5 ? day(t) : clock(t).slice(0, step < 60000 ? 8 : 5);
    plot.label(text, plot.x(t), 13, "center");
  }
}

function draw() {
  const style = getComputedStyle(document.documentElement);
  for (const tone of [...data.states, "card", "ink", "faint", "rule", "hover", "pending", "spend", "failure"]) {
    state.tones[tone] = style.getPropertyValue(`--${tone}`);
  }
  drawDemand();
  drawSpend();
  drawMarks();
  drawLanes();
  drawAxis();
}
