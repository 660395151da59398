// An AG-UI front end in a terminal. It imports nothing of farcall's. See docs/ag-ui.md.
//   AG_UI_TOKEN=... node app.mjs http://127.0.0.1:8000 "Where am I?"
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const [gateway = "http://127.0.0.1:8000", question = "Where am I?"] = process.argv.slice(2);

const tools = [
  {
    name: "get_location",
    description: "Where the user is.",
    parameters: { type: "object" },
    metadata: { farcall: { effect: "read" } },
  },
  {
    name: "send_message",
    description: "Send a message as the user.",
    parameters: {
      type: "object",
      properties: { to: { type: "string" }, text: { type: "string" } },
      required: ["to", "text"],
    },
    metadata: { farcall: { effect: "send" } },
  },
];
const handlers = {
  get_location: () => ({ city: "Lisbon" }),
  send_message: ({ to, text }) => {
    console.log(`(would send to ${to}: ${text})`);
    return { sent: true };
  },
};

const agent = new HttpAgent({
  url: `${gateway}/v1/agents/default/ag-ui`,
  headers: { Authorization: `Bearer ${process.env.AG_UI_TOKEN}` },
  initialMessages: [{ id: crypto.randomUUID(), role: "user", content: question }],
});
const terminal = createInterface({ input: process.stdin });
const lines = terminal[Symbol.asyncIterator]();

let calls;
let resume = [];
do {
  calls = [];
  await agent.runAgent(
    { tools, resume },
    {
      onTextMessageContentEvent: ({ event }) => void process.stdout.write(event.delta),
      onTextMessageEndEvent: () => console.log(),
      onToolCallEndEvent: ({ event, toolCallName, toolCallArgs }) =>
        void calls.push({ toolCallId: event.toolCallId, run: () => handlers[toolCallName](toolCallArgs) }),
      onRunErrorEvent: ({ event }) => {
        console.error(`${event.code}: ${event.message}`);
        process.exit(1);
      },
    },
  );
  for (const { toolCallId, run } of calls) {
    const message = { id: crypto.randomUUID(), role: "tool", toolCallId };
    try {
      agent.addMessage({ ...message, content: JSON.stringify(await run()) });
    } catch (error) {
      agent.addMessage({ ...message, content: "", error: String(error) });
    }
  }
  resume = [];
  for (const { id, message } of agent.pendingInterrupts) {
    process.stdout.write(`${message} [y/N] `);
    const approved = (await lines.next()).value?.trim().toLowerCase() === "y";
    resume.push({ interruptId: id, status: "resolved", payload: { approved } });
  }
} while (calls.length || resume.length);
terminal.close();
