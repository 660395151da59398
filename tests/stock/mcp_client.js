// A TypeScript SDK's MCP client calls the tools of a page, and prints what it saw.
const { SDK, MCP_URL, TOKEN } = process.env;
const current = SDK === "client";
const { Client, StreamableHTTPClientTransport } = current
  ? await import("@modelcontextprotocol/client")
  : {
      ...(await import("@modelcontextprotocol/sdk/client/index.js")),
      ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
    };

const errors = [];
let onAdded;
const added = new Promise((resolve) => {
  onAdded = resolve;
});
const onChanged = (_, tools) => tools?.some(({ name }) => name === "added") && onAdded();
const client = new Client(
  { name: "stock", version: "1" },
  { versionNegotiation: { mode: "auto" }, listChanged: { tools: { debounceMs: 0, onChanged } } },
);
client.onerror = (error) => errors.push(String(error));
const transport = new StreamableHTTPClientTransport(new URL(MCP_URL), {
  requestInit: { headers: { Authorization: `Bearer ${TOKEN}` } },
});
await client.connect(transport);
const call = (name, args, options) =>
  current
    ? client.callTool({ name, arguments: args }, options)
    : client.callTool({ name, arguments: args }, undefined, options);

const { tools } = await client.listTools();
const drawn = await call("draw", { width: 3 });
const failed = await call("draw", { width: "wide" });
await call("add_tool", {});
await added;
const seen = { revision: transport.protocolVersion, tools: tools.map(({ name }) => name), drawn, failed };
seen.errors = [...errors];

const stop = new AbortController();
const onprogress = (report) => {
  if (report.message !== "Started") return;
  seen.progress = report;
  stop.abort();
};
await call("until_cancelled", {}, { signal: stop.signal, onprogress }).catch(() => {});
seen.cancelled = await call("once_cancelled", {});
await client.close();
console.log(JSON.stringify(seen));
