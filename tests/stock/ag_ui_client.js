// An app on the stock AG-UI client: node ag_ui_client.js URL TOKEN TURNS. It prints what happened in each turn.
// A turn is {say, approve}. With no `approve`, an interrupt is cancelled by the next turn's request.
import { buildResumeArray, HttpAgent } from "@ag-ui/client";

const [url, token, turns] = process.argv.slice(2);
const warnings = [];
console.warn = console.error = (...parts) => warnings.push(parts.join(" "));

const handlers = {
  get_user_location: () => ({ city: "Lisbon" }),
  echo: ({ text }) => text,
  pay: ({ amount }) => ({ paid: amount }),
  wipe: () => "wiped",
  broken: () => {
    throw new Error("no signal");
  },
};
const tools = Object.keys(handlers).map((name) => ({ name, description: name, parameters: { type: "object" } }));
const agent = new HttpAgent({ url, headers: { Authorization: `Bearer ${token}` }, initialState: { page: "/cart" } });

const answers = (response) =>
  agent.pendingInterrupts.length
    ? buildResumeArray(agent.pendingInterrupts, Object.fromEntries(agent.pendingInterrupts.map(({ id }) => [id, response])))
    : undefined;

const report = [];
for (const { say, approve } of JSON.parse(turns)) {
  const turn = { ran: [], asked: [], endings: [] };
  const from = agent.messages.length;
  agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  let resume = answers({ status: "cancelled" });
  for (;;) {
    let last;
    await agent.runAgent({ tools, resume }, { onEvent: ({ event }) => void (last = event) });
    turn.endings.push(last.type);
    const pending = last.outcome?.pendingToolCallIds ?? [];
    for (const id of pending) {
      const call = agent.messages.flatMap((each) => each.toolCalls ?? []).find((each) => each.id === id).function;
      const message = { id: crypto.randomUUID(), role: "tool", toolCallId: id, content: "" };
      turn.ran.push([call.name, JSON.parse(call.arguments)]);
      try {
        message.content = JSON.stringify(handlers[call.name](JSON.parse(call.arguments)));
      } catch (error) {
        message.error = error.message;
      }
      agent.addMessage(message);
    }
    for (const each of agent.pendingInterrupts) turn.asked.push({ message: each.message, ran: turn.ran.length });
    resume = approve === undefined ? undefined : answers({ status: "resolved", payload: { approved: approve } });
    if (!pending.length && !resume) break;
  }
  turn.said = agent.messages.slice(from).flatMap((each) => (each.role === "assistant" && each.content) || []);
  report.push(turn);
}
console.log(JSON.stringify({ turns: report, warnings }));
