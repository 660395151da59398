// An application's page.
const post = (path, body) => fetch(path, { method: "POST", body: JSON.stringify(body) });
// The test may be over, and its site gone.
window.record = (event) => post("/record", event).catch(() => {});
window.token = async () => (await post("/token")).text();

const options = JSON.parse(decodeURIComponent(location.hash.slice(1)));
const { connect } = await import(`${options.url}/v1/sdk/farcall.js`);
await import(`${options.url}/v1/sdk/approvals.js`);

const client = connect({ ...options, token: () => window.token() });
const gate = new Promise((resolve) => {
  window.release = resolve;
});
const effect = ({ callId }) => window.record({ event: "effect", callId, client: client.id });

async function gated({ bytes }, call) {
  await effect(call);
  await gate;
  return bytes ? new Blob([new Uint8Array(bytes).fill(7)], { type: "image/png" }) : client.id;
}

client.registerTool({ name: "effect", execute: (_, call) => effect(call).then(() => client.id) });
client.registerTool({ name: "gated", execute: gated });
client.registerTool({ name: "safe_gated", retrySafe: true, execute: gated });
client.registerTool({ name: "evaluate", execute: ({ body }, call) => new Function("call", body)(call) });

client.on("callend", ({ callId }) => window.record({ event: "ended", callId }));
client.on("delivered", (event) => window.record({ event: "delivered", ...event }));
client.on("error", ({ code, message }) => window.record({ event: "error", code, message }));
document.querySelector("main").append(Object.assign(document.createElement("farcall-approvals"), { client }));
Object.assign(window, { client, connect, options });
