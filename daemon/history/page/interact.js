// Zooming, pointing and the side panel. Text from the log is only ever set as `textContent`.

const MAX_LISTED = 300, MAX_NODE_BUTTONS = 24, LEAST_SPAN_MS = 1000, REACH = 6;
const TITLES = { launch: "Launch", removal: "Removal", waiting: "Waiting demand", daemon: "Daemon", failure: "Failure" };
const laneById = new Map(data.lanes.map((lane) => [lane.id, Object.assign(lane, { marks: [] })]));
for (const mark of data.marks) for (const id of mark.nodes) laneById.get(id)?.marks.push(mark);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const paragraph = (line) => element("p", { className: line.startsWith(" ") ? "nested" : "" }, line.trim());
const pressed = (button) => button.ariaPressed === "true";

function showDetail() {
  const { lane, mark } = state;
  let parts = [
    element("h3", {}, "Why did that happen?"),
    element("p", { className: "hint" }, "Click a node, a decision or a failure for its reason. Drag across a chart to zoom in, and double-click to zoom out."),
  ];
  if (lane) parts = [element("h3", {}, lane.id), ...lane.story.map(paragraph)];
  else if (mark) {
    const lanes = mark.nodes.slice(0, MAX_NODE_BUTTONS).flatMap((id) => laneById.get(id) ?? []);
    parts = [
      element("h3", {}, TITLES[mark.kind]),
      element("time", {}, `${day(mark.t)} ${clock(mark.t)} · event ${mark.seq}`),
      ...[mark.text, ...mark.details].map(paragraph),
      element("div", { className: "choices" }, ...lanes.map((each) => element("button", { onclick: () => select({ lane: each }) }, each.id))),
    ];
  }
  byId("detail").className = lane ? "node" : "";
  byId("detail").replaceChildren(...parts);
}

function showList() {
  const filtered = byId("filter").value.trim() && new Set(state.lanes.map((lane) => lane.id));
  const wanted = (mark) => markInSight(mark) && (!filtered || mark.nodes.some((id) => filtered.has(id)));
  const marks = state.lane?.marks ?? data.marks.filter(wanted);
  const items = marks.slice(0, MAX_LISTED).map((mark) => {
    const properties = { className: mark.kind, onclick: () => select({ mark }), ariaCurrent: mark === state.mark };
    return element("li", {}, element("button", properties, element("time", {}, clock(mark.t)), element("span", {}, mark.text)));
  });
  if (marks.length > MAX_LISTED) items.push(element("li", { className: "hint" }, `Zoom in for the other ${number(marks.length - MAX_LISTED)}.`));
  byId("listed").textContent = `Decisions and failures${state.lane ? " of this node" : ""} (${number(marks.length)})`;
  const focused = [...byId("list").children].findIndex((item) => item.contains(document.activeElement));
  byId("list").replaceChildren(...items);
  items[focused]?.firstChild.focus?.({ preventScroll: true });
}

function select({ lane = null, mark = null }) {
  Object.assign(state, { lane, mark });
  const index = state.lanes.indexOf(lane ?? laneById.get(mark?.nodes[0])), scroller = byId("scroller");
  const top = index * state.row - scroller.scrollTop;
  if (index >= 0 && (top < -state.row || top > scroller.clientHeight)) scroller.scrollTop += top - scroller.clientHeight / 3;
  showDetail();
  showList();
  draw();
}

function layOut() {
  const text = byId("filter").value.trim().toLowerCase(), height = byId("scroller").clientHeight;
  state.lanes = data.lanes.filter(
    (lane) => lane.end >= state.from && lane.spans[0][0] <= state.to && `${lane.id} ${lane.type}`.toLowerCase().includes(text),
  );
  const count = state.lanes.length;
  state.row = pressed(byId("rows")) ? ROW : Math.min(ROW, height / count);
  byId("spacer").style.height = `${Math.max(0, Math.floor(count * state.row - height))}px`;
  byId("shown").textContent = `Nodes (${number(count)}${count < data.lanes.length ? ` of ${number(data.lanes.length)}` : ""})`;
  byId("reset").disabled = state.from === 0 && state.to === data.length_ms;
  showList();
  draw();
}

function zoom(from, to) {
  const span = Math.min(Math.max(to - from, LEAST_SPAN_MS), data.length_ms);
  state.from = Math.min(Math.max(from, 0), data.length_ms - span);
  state.to = state.from + span;
  layOut();
}

function nearest(marks, x) {
  const width = plotWidth(), distance = (mark) => Math.abs(xOf(mark.t, width) - x);
  return marks.reduce((best, mark) => (distance(mark) < (best ? distance(best) : REACH) ? mark : best), null);
}

/** What lies under the pointer, and a few words on it. */
function pointedAt({ target, offsetX: x, offsetY: y }) {
  const t = timeAt(x);
  if (target.id === "marks") {
    const kinds = MARK_ROWS[Math.floor((y / target.clientHeight) * MARK_ROWS.length)]?.kinds ?? [];
    const mark = nearest(data.marks.filter((each) => kinds.includes(each.kind)), x);
    return { mark, text: mark?.text };
  }
  if (target.id === "lanes") {
    const lane = state.lanes[Math.floor((y + byId("scroller").scrollTop) / state.row)];
    if (!lane) return {};
    const alive = t >= lane.spans[0][0] && t <= lane.end;
    const phase = alive ? `: ${data.states[lane.spans[indexAt(lane.spans, t)][1]]}` : "";
    return { lane, text: `${lane.id} (${lane.type})${phase}` };
  }
  const { rows, unit } = state.resource, [, demand, used, capacity, coming] = rows[indexAt(rows, t)];
  const lines = [
    `${number(used)} of ${number(capacity)} ${unit} in use`,
    `${number(demand - used)} pending, ${number(coming - capacity)} starting`,
    `${dollars(data.spend[indexAt(data.spend, t)][1])}/h, ${dollars(spentAt(t))} so far`,
  ];
  return { text: lines.join("\n") };
}

function listenTo(canvas) {
  let dragged = null;
  const cursor = byId("cursor"), tip = byId("tip");
  const within = (x) => Math.min(Math.max(x, LEFT), LEFT + plotWidth());
  canvas.onpointerdown = (event) => {
    if (event.button !== 0) return;
    dragged = within(event.offsetX);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const x = within(event.offsetX), { text } = pointedAt(event);
    cursor.hidden = x !== event.offsetX && dragged === null;
    Object.assign(cursor.style, { left: `${Math.min(x, dragged ?? x)}px`, width: `${Math.abs(x - (dragged ?? x))}px` });
    tip.hidden = cursor.hidden;
    tip.textContent = `${day(timeAt(x))} ${clock(timeAt(x))}\n${text ?? ""}`;
    tip.style.left = `${Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8)}px`;
    tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
  };
  canvas.onpointerup = (event) => {
    if (dragged === null) return;
    const ends = [dragged, within(event.offsetX)].sort((a, b) => a - b);
    dragged = null;
    cursor.hidden = true;
    if (ends[1] - ends[0] > REACH) zoom(...ends.map(timeAt));
    else select(pointedAt(event));
  };
  canvas.onpointerleave = canvas.onpointercancel = () => {
    dragged = null;
    cursor.hidden = tip.hidden = true;
  };
  canvas.ondblclick = byId("reset").onclick;
  canvas.onwheel = (event) => {
    const span = state.to - state.from, t = timeAt(within(event.offsetX));
    if (event.ctrlKey || event.metaKey) {
      const factor = Math.exp(event.deltaY / 300);
      zoom(t - (t - state.from) * factor, t + (state.to - t) * factor);
    } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      const shift = (event.deltaX / plotWidth()) * span;
      zoom(state.from + shift, state.to + shift);
    } else return;
    event.preventDefault();
  };
}

function showResources() {
  const button = (resource) => {
    const onclick = () => {
      state.resource = resource;
      showResources();
      draw();
    };
    return element("button", { onclick, ariaPressed: resource === state.resource }, resource.name);
  };
  byId("resources").replaceChildren(...data.resources.map(button));
}

function start() {
  const zone = dateOf(0).toLocaleTimeString("en-GB", { timeZoneName: "short" }).split(" ").pop();
  const end = `${day(0) === day(data.length_ms) ? "" : day(data.length_ms)} ${clock(data.length_ms)}`;
  document.title = `${data.cluster} · tidegate timeline`;
  byId("cluster").textContent = data.cluster;
  byId("period").textContent = `${day(0)} ${dateOf(0).getFullYear()}, ${clock(0)} to ${end} ${zone} · ${data.note}`;
  byId("totals").append(...data.totals.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))));
  byId("states").append(...[...data.states, "failure"].map((name) => element("li", { className: name }, name)));
  byId("reset").onclick = () => zoom(0, data.length_ms);
  byId("rows").onclick = ({ target }) => {
    target.ariaPressed = !pressed(target);
    layOut();
  };
  byId("filter").oninput = layOut;
  byId("scroller").onscroll = drawLanes;
  document.onkeydown = ({ key }) => key === "Escape" && select({});
  document.querySelectorAll("canvas").forEach(listenTo);
  matchMedia("(prefers-color-scheme: dark)").onchange = draw;
  showResources();
  showDetail();
  layOut();
  new ResizeObserver(layOut).observe(byId("scroller"));
}

start();
