import { $, count, duration, el, empty, show } from "./dom.js";

const RATE_SECONDS = 10;
const MOST_BARS = 6;

function percentiles(latencies) {
  const sorted = Uint32Array.from(latencies).sort();
  return [0.5, 0.99].map((share) => sorted[Math.floor(sorted.length * share)] ?? 0);
}

/** Each series has a value for each second. All but the last are drawn faint, behind it. */
function columns(title, format, ...series) {
  const [peak, seconds] = [Math.max(...series.flat()), series[0].length];
  const rects = series.flatMap((values, layer) =>
    values.map((value, x) => {
      const height = value && Math.max(2, (100 * value) / peak);
      const name = layer < series.length - 1 ? "rect.faint" : "rect";
      return height ? el(name, { x, y: 100 - height, width: 0.8, height }) : null;
    }),
  );
  const frame = { viewBox: `0 0 ${seconds} 100`, preserveAspectRatio: "none", role: "img", "aria-label": title };
  const axis = [`${duration(seconds * 1000)} ago`, `peak ${format(peak)}`, "now"];
  return [el("svg", frame, rects), el("p.axis", axis.map((each) => el("span", each)))];
}

function bars(totals, stateOf) {
  const rest = totals.length > MOST_BARS ? totals.splice(MOST_BARS - 1) : [];
  if (rest.length) totals.push([`${rest.length} others`, rest.reduce((sum, [, amount]) => sum + amount, 0)]);
  const largest = Math.max(...totals.map(([, amount]) => amount));
  const rows = totals.map(([name, amount]) => {
    const bar = el("i", { "data-state": stateOf(name) });
    bar.style.width = `${(100 * amount) / largest}%`;
    return [el("span", { title: name }, name), bar, el("b", count(amount))];
  });
  return el("div.bars", rows);
}

export function drawCharts(feed) {
  const seconds = feed.window();
  const calls = seconds.map((each) => each?.calls ?? 0);
  const whole = calls.slice(-RATE_SECONDS - 1, -1);
  const rate = whole.reduce((sum, each) => sum + each, 0) / (whole.length || 1);
  const figure = el("p.figure", count(Number(rate.toFixed(rate < 10 ? 1 : 0))), el("small", `over ${whole.length} s`));
  show($("rate"), figure, columns("Calls in each second", count, calls));

  const latencies = seconds.map((each) => each?.latencies ?? []);
  const [all, bySecond] = [latencies.flat(), latencies.map(percentiles)];
  const [median, tail] = percentiles(all).map((ms) => (all.length ? duration(ms) : "–"));
  show(
    $("latency"),
    el("p.figure", median, el("small", "median"), tail, el("small", "p99")),
    columns("Median and p99 in each second", duration, bySecond.map((p) => p[1]), bySecond.map((p) => p[0])),
  );

  for (const each of document.querySelectorAll(".span")) each.textContent = duration(seconds.length * 1000);
  const [outcomes, denials] = [feed.totals("outcomes"), feed.totals("denials")];
  show($("outcomes"), outcomes.length ? bars(outcomes, (name) => name) : empty("No call has ended."));
  show($("denials"), denials.length ? bars(denials, () => "denied") : empty("No call was denied."));
}
