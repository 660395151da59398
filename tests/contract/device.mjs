// The contract's device on the module that the gateway serves, in Node. device.py is its twin.
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const { directory, name, urls, transport } = JSON.parse(process.env.DEVICE);
const source = readFileSync(new URL("../../gateway/farcall_gateway/static/sdk/farcall.js", import.meta.url));
const { connect } = await import(`data:text/javascript;base64,${source.toString("base64")}`);

const record = (event, details) =>
  appendFileSync(`${directory}/events.jsonl`, `${JSON.stringify({ event, name, ...details })}\n`);

const client = connect({
  url: urls,
  transport,
  token: () => readFileSync(`${directory}/token-${name}`, "utf8"),
  onApproval: (approval) => approval.arguments.approve,
});

const handlers = {
  echo: (args) => args,
  fail() {
    throw new Error("the tool failed");
  },
  async gated(_, { progress, signal }) {
    progress({ progress: 1, total: 2, message: "half way" });
    while (!existsSync(`${directory}/release-${name}-all`)) await sleep(10, undefined, { signal });
    return name;
  },
  file({ seed, times }) {
    const part = Buffer.from(seed, "base64");
    return new File([Buffer.alloc(part.length * times, part)], "shot.png", { type: "image/png" });
  },
  not_a_number: () => ({ value: Number.NaN }),
  withdraw: () => tools.echo.unregister(),
};
const tools = {};
for (const [name, execute] of Object.entries(handlers)) tools[name] = client.registerTool({ name, execute });
client.registerTool({ name: "safe_gated", retrySafe: true, execute: handlers.gated });

client.on("state", ({ state }) => {
  if (state === "connected") record("connected", { client: client.id, transport: client.transport });
});
client.on("callstart", ({ callId, tool }) => record("started", { call_id: callId, tool }));
client.on("callend", ({ callId }) => record("ended", { call_id: callId }));
client.on("error", ({ code, message }) => record("error", { code, message }));
// No process.exit: a closed client must leave nothing that keeps Node alive.
process.once("SIGTERM", () => client.close());
