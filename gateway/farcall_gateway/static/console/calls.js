// The list of calls, and the chosen one.

import { action, approvalCard } from "./actions.js";
import { api, may, operator } from "./api.js";
import { $, clock, count, duration, el, empty, facts, show, status } from "./dom.js";
import { OPEN } from "./feed.js";

const ROWS = 100;
const OPEN_ROWS_AMONG_ALL = 30;
const CALL_ID = /^c_[0-9a-f]{26}$/;
const NOT_YET_READ = {
  awaiting_approval: "Waits for a person.",
  queued: "Waits for a client.",
  running: "A client is running it.",
};

/** The oldest open calls, as last read. Unlike the events, these say why they wait, and may be days old. */
let waiting = [];

export async function readOpenCalls() {
  waiting = (await api("calls")).calls;
}

function why(call) {
  if (call.why) return call.why;
  if (OPEN.includes(call.state)) return NOT_YET_READ[call.state];
  if (call.state === "succeeded") return `Ran on client ${call.client}.`;
  if (call.reason === "rule_denied") return `Rule ${call.rule} forbids it.`;
  const more = call.state === "unknown" ? " It may have run." : call.by ? ` By ${call.by}.` : "";
  return (operator.reasons[call.reason] ?? call.reason) + more;
}

export function drawCalls(feed, chosen) {
  const { open, succeeded, other } = feed.calls;
  const [query, state] = [$("search").value.trim().toLowerCase(), $("state").value];
  const matches = (call) =>
    (["", "trouble", call.state].includes(state) || (state === "open" && OPEN.includes(call.state))) &&
    (!query ||
      [call.id, call.session, call.tool, call.caller, call.rule, call.reason, call.state].some((each) =>
        each?.toLowerCase().includes(query),
      ));

  const read = waiting.filter(
    ({ id, state }) => !succeeded.has(id) && !other.has(id) && (open.get(id)?.state ?? state) === state,
  );
  const known = new Set(read.map((each) => each.id));
  const unended = [...read, ...[...open.values()].filter((each) => !known.has(each.id))].filter(matches);
  const ended = [...other.values(), ...(state === "trouble" ? [] : succeeded.values())].filter(matches);
  ended.sort((a, b) => b.at - a.at);
  const first = unended.slice(0, Math.max(OPEN_ROWS_AMONG_ALL, ROWS - ended.length));
  const rows = [...first, ...ended].slice(0, ROWS).map((call) => {
    const age = feed.now - call.submitted_ms;
    return el(
      "tr",
      { "data-id": call.id, "aria-current": call.id === chosen },
      el("td", status(call.state)),
      el("td", el("a", { href: `#calls/${call.id}` }, call.tool)),
      el("td", call.session),
      el("td", why(call)),
      el("td", age < 10_000 ? "now" : duration(age - (age % 10_000))),
    );
  });
  const found = count(unended.length + ended.length);
  const seen = `${count(feed.events)} events read.`;
  show($("calls"), rows.length ? rows : el("tr", el("td", { colspan: 5 }, empty("No recent call to show."))));
  $("calls-note").textContent = `${rows.length} of ${found} recent calls, open ones first. ${seen}`;
}

export function listenToCalls(redraw) {
  const ended = ["succeeded", "failed", "unknown", "invalid", "denied", "declined", "expired", "cancelled"];
  $("state").append(...[...OPEN, ...ended].map((each) => el("option", { value: each }, each.replace("_", " "))));
  $("state").onchange = redraw;
  $("search").oninput = () => {
    const text = $("search").value.trim();
    if (CALL_ID.test(text)) location.hash = `calls/${text}`; // it may be older than the list
    redraw();
  };
  // On the press, since under load the row may be gone by the release.
  $("calls").onpointerdown = ({ target, button }) => {
    const id = target.closest("tr")?.dataset.id;
    if (id && button === 0) location.hash = `calls/${id}`;
  };
}

export async function callDetail(id) {
  if (!CALL_ID.test(id ?? "")) return empty("Choose a call to see its timeline and receipt.");
  let report;
  try {
    report = await api(`calls/${id}`);
  } catch (error) {
    if (error.status === 404) return empty(error.message);
    throw error;
  }
  const { call, receipt, approval, late_status, timeline, timeline_complete } = report;
  const cancel = async () => void (await api(`calls/${id}/cancel`, "POST"));
  const step = (event) =>
    el(
      "li",
      { "data-state": event.state },
      el("time", `+${duration(event.at_ms - timeline[0].at_ms)}`),
      event.type.replaceAll("_", " "),
      el(
        "p.hint",
        [event.reason, event.type === "call_started" && `on ${event.client}`, event.by && `by ${event.by}`]
          .filter(Boolean)
          .join(" · "),
      ),
    );
  return el(
    "div.stack",
    el("div.line", el("h2", call.tool), status(call.state)),
    el("p", call.why, call.state === "unknown" && " It may have run."),
    late_status && el("p", `The client reported later that it ${late_status}.`),
    facts({
      Call: el("code", call.id),
      Session: call.session,
      Caller: call.caller,
      Submitted: clock(call.submitted_ms),
      Deadline: !approval && clock(call.deadline_ms),
    }),
    approval && approvalCard(approval),
    el("h3.subheading", "Timeline"),
    el("ol.timeline", timeline.map(step)),
    !timeline_complete && el("p.hint", "Some events may be missing: they are past retention, or too far apart."),
    receipt && [
      el("h3.subheading", "Receipt"),
      facts({
        Reason: call.reason,
        Rule: receipt.rule,
        Policy: receipt.policy_version && `version ${receipt.policy_version}`,
        Approver: receipt.approver,
        Client: receipt.client,
        User: receipt.user,
        Ended: clock(receipt.ended_ms),
        Digest: receipt.digest && el("code", receipt.digest),
      }),
    ],
    OPEN.includes(call.state) && may("ops:write") && el("div", action("button", "Cancel the call", cancel)),
  );
}
