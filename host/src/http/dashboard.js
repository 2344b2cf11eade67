// Draws /status.json once a second. Text enters the page only as text nodes, never as markup.
"use strict";

const KEPT_SAMPLES = 120;
const SHOWN_NAMES = 4;
const TONES = { running: "good", starting: "idle", disabled: "warn", removed: "warn", waiting: "bad", stuck: "bad" };
const RANKS = { bad: 0, warn: 1, idle: 2, good: 3 };

/** By route: its last status, when that came, and the rates since. */
const histories = new Map();

/** `node("p.quiet", ...)` is a <p class="quiet">. Children that are null or false are left out. */
function node(shape, ...children) {
  const [tag, ...classes] = shape.split(".");
  const isSvg = tag === "svg" || tag === "polyline";
  const made = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  classes.filter(Boolean).forEach((name) => made.classList.add(name));
  made.append(...children.flat().filter((child) => child != null && child !== false));
  return made;
}

function withAttributes(made, attributes) {
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  return made;
}

/** Leaves alone what has not changed, so that its text can be selected. */
function update(parent, fresh) {
  [...parent.childNodes].slice(fresh.length).forEach((extra) => extra.remove());
  [...fresh].forEach((child, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(child);
    else if (old.isEqualNode(child)) return;
    else if (child.nodeType === Node.ELEMENT_NODE && old.cloneNode().isEqualNode(child.cloneNode())) {
      update(old, child.childNodes);
    } else old.replaceWith(child);
  });
}

const show = (id, children) => update(document.getElementById(id), children);

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const duration = (seconds) => (seconds < 1 ? `${compact(seconds * 1000)} ms` : `${compact(seconds)} s`);

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${Number((bytes / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function record(route, now) {
  const history = histories.get(route.route) ?? { samples: [] };
  if (history.last) {
    const grown = (field) => Math.max(0, route[field] - history.last[field]);
    const [seconds, batches] = [(now - history.at) / 1000, grown("latency_count")];
    const latency = batches ? grown("latency_seconds_sum") / batches : null;
    history.samples.push({ in: grown("in") / seconds, out: grown("out") / seconds, time: latency });
    history.samples = history.samples.slice(-KEPT_SAMPLES);
  }
  histories.set(route.route, { ...history, last: route, at: now });
}

function chart(title, samples, series, format) {
  const peak = Math.max(0, ...samples.flatMap((sample) => series.map((name) => sample[name] ?? 0)));
  const line = (name) => {
    const step = 100 / Math.max(1, samples.length - 1);
    const point = (sample, index) => (sample[name] == null ? [] : [`${index * step},${100 - (90 * sample[name]) / (peak || 1)}`]);
    return withAttributes(node(`polyline.${name}`), { points: samples.flatMap(point).join(" ") });
  };
  const latest = (name) => {
    const value = samples.at(-1)?.[name];
    return node(`b.${name}`, value == null ? "–" : format(value), series.length > 1 ? ` ${name} ` : " ");
  };
  return node(
    "div.figure",
    node("div.label", title),
    node("div", series.map(latest), peak > 0 && node("span.quiet", ` peak ${format(peak)}`)),
    withAttributes(node("svg", series.map(line)), { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }),
  );
}

function stage(label, names, trouble, detail) {
  const more = names.length - SHOWN_NAMES;
  return node(
    `div.stage.${trouble ? "bad" : ""}`,
    node("div.label", label, trouble && ` · ${trouble}`),
    names.slice(0, SHOWN_NAMES).map((name) => node("div.name", name)),
    more > 0 && node("div.quiet", `and ${more} more`),
    detail && node("div.quiet", detail),
  );
}

function flow(route) {
  const isTroubled = TONES[route.state] === "bad";
  const end = ({ protocol, place, topics }, fallback) => {
    const isDown = isTroubled && route[`${protocol}_connected`] === false;
    return stage(`${protocol === "mqtt" ? "MQTT" : "Kafka"} ${place}`, topics, isDown && "not connected", !topics.length && fallback);
  };
  const plugin = route.plugin_file && `${route.plugin_file.split("/").pop()} ${route.plugin_version}`;
  const trouble = route.state === "stuck" ? "does not return" : isTroubled && route.transformer && !plugin && "not loaded";
  const logic = route.transformer
    ? stage("Transformer", [route.transformer], trouble, plugin)
    : stage("Mapping", [], trouble, plugin || "built in");
  const arrow = () => node("div.arrow", "→");
  return node("div.flow", end(route.source), arrow(), logic, arrow(), end(route.destination, "a topic for each message"));
}

function toneOf(route) {
  const isNotable = route.state === "running" && (route.dead_letters > 0 || route.reason);
  return isNotable ? "warn" : TONES[route.state];
}

function card(route) {
  const { samples } = histories.get(route.route);
  const count = (label, text, isNotable) => node("div.figure", node("div.label", label), node(`b.${isNotable ? "warn.toned" : ""}`, text));
  const counts = node(
    "div.counts",
    route.lag == null ? count("Spool", size(route.spool_bytes), route.spool_bytes) : count("Lag", compact(route.lag)),
    count("Dead letters", compact(route.dead_letters), route.dead_letters),
    count("Delivered", compact(route.out)),
    count("Retried", compact(route.retried)),
  );
  const charts = [chart("Messages a second", samples, ["in", "out"], compact), chart("Mean latency", samples, ["time"], duration)];
  const reasons = route.dead_letter_reasons.map(({ reason, count }) => node("li", node("b", `${compact(count)} × `), reason));
  const made = node(
    `section.card.${toneOf(route)}`,
    node("div.title", node("h2", route.route), node(`span.state.${TONES[route.state]}`, route.state), node("span.quiet", route.direction)),
    route.reason && node("p.reason", route.reason),
    route.source && flow(route),
    node("div.figures", route.source ? charts : [], counts),
    reasons.length > 0 && node("div", node("h3", "Why messages became dead letters"), node("ul", reasons)),
  );
  return withAttributes(made, { id: `route-${route.route}` });
}

function announce(tone, headline, lines) {
  document.getElementById("verdict").className = `card ${tone}`;
  document.title = `${headline} · mqferry`;
  show("verdict", [node("h2", headline), ...lines]);
}

function judge(status, routes) {
  const withTone = (tone) => routes.filter((route) => toneOf(route) === tone);
  const [bad, warned, starting] = ["bad", "warn", "idle"].map(withTone);
  const line = (route) => {
    const link = withAttributes(node("a", node("b", route.route)), { href: `#route-${route.route}` });
    return node("p", link, `: ${route.reason ?? counted(route.dead_letters, "dead letter")}`);
  };
  const notable = [...bad, ...warned].filter((route) => route.reason || route.dead_letters);
  const more = notable.length > 5 ? [node("p.quiet", `and ${notable.length - 5} more`)] : [];
  const lines = [...notable.slice(0, 5).map(line), ...more, ...status.problems.map((problem) => node("p", problem))];
  if (!status.enabled) announce("warn", "The bridge is disabled", [node("p", "Messages wait until `mqferry enable`."), ...lines]);
  else if (bad.length) announce("bad", `${bad.length} of ${counted(routes.length, "route")} ${bad.length === 1 ? "is" : "are"} held up`, lines);
  else if (lines.length) announce("warn", "Messages flow, but something needs a look", lines);
  else if (starting.length) announce("idle", "Starting", starting.slice(0, 5).map(line));
  else if (!routes.length) announce("idle", "The config has no routes", []);
  else announce("good", "All is well", [node("p", `${counted(routes.length, "route")} running, and no dead letters.`)]);
}

function draw(status) {
  const now = performance.now();
  status.routes.forEach((route) => record(route, now));
  const routes = [...status.routes].sort((a, b) => RANKS[toneOf(a)] - RANKS[toneOf(b)]);
  judge(status, routes);
  show("instance", [node("span", `${status.version} · instance ${status.instance}`)]);
  show("routes", routes.map(card));
  const library = ({ file, version, exports }) => node("li", node("span.name", file), ` ${version}`, node("div.quiet", exports.join(", ")));
  show("plugins", [status.plugins.length ? node("ul", status.plugins.map(library)) : node("p.quiet", "None in customizations/")]);
  const { succeeded, epoch_millis, text } = status.last_reload;
  const when = node("span.quiet", ` ${new Date(epoch_millis).toLocaleString()}`);
  show("reload", [node("p", node(`span.toned.${succeeded ? "good" : "bad"}`, succeeded ? "Applied" : "Refused"), when), node("p", text)]);
}

async function refresh() {
  const ask = async () => (await fetch("status.json", { cache: "no-store", signal: AbortSignal.timeout(5000) })).json();
  const status = await ask().catch(() => null);
  setTimeout(refresh, 1000);
  document.body.classList.toggle("stale", !status);
  if (status) draw(status);
  else announce("bad", "The bridge does not answer", [node("p", "What is shown below is from before.")]);
}

refresh();
