// The stock ATP client, unchanged. Its requests alternate between the gateways, as behind a load balancer.
// Usage: node atp_client.js TOKEN URL...   It prints what each scenario saw, as one JSON object.
import { AgentToolProtocolClient } from "@mondaydotcomorg/atp-client";

const [token, ...urls] = process.argv.slice(2);
const served = urls.map(() => 0);
const tokens = new Set();
const realFetch = fetch;
globalThis.fetch = (url, options) => {
  const turn = served.reduce((a, b) => a + b) % urls.length;
  served[turn]++;
  tokens.add(options.headers.Authorization);
  return realFetch(url.replace(urls[0], urls[turn]), options);
};

let ran = [];
let approve = () => true;
const tool = (namespace, name, description, handler, more = {}) => ({
  namespace,
  name,
  description,
  inputSchema: { type: "object", properties: { path: { type: "string" } } },
  handler: async (input) => (ran.push([name, input]), handler(input)),
  ...more,
});
const client = new AgentToolProtocolClient({
  baseUrl: `${urls[0]}/atp`,
  headers: { Authorization: `Bearer ${token}` },
  serviceProviders: {
    tools: [
      tool("files", "read", "Read a file from the disk.", ({ path }) => `text of ${path}`, {
        metadata: { operationType: "read" },
      }),
      tool("files", "remove", "Delete a file for good.", ({ path }) => ({ removed: path }), {
        metadata: { operationType: "destructive" },
      }),
      tool("vault", "secret", "Get the password.", () => "hunter2", { metadata: { sensitivityLevel: "sensitive" } }),
      tool(undefined, "nothing", "Returns undefined.", () => undefined),
      tool(undefined, "echo", "Returns its input.", (input) => input),
      tool(undefined, "broken", "Throws.", () => Promise.reject(new Error("the disk is on fire"))),
    ],
  },
});
await client.init({ name: "test" });
client.provideLLM({
  call: async (prompt) => (ran.push(["llm", prompt]), `answer to ${prompt}`),
  classify: async (text, categories) => categories.at(-1),
  extract: async (prompt, schema) => ({ type: schema.type }),
});
client.provideEmbedding({ embed: async (text) => [Number(text.includes("cat")), Number(text.includes("dog"))] });
client.provideApproval({
  request: async (message, context) => {
    ran.push(["approval", message, context.params ?? null]);
    return { approved: approve(context), timestamp: Date.now() };
  },
});

const seen = { served };
async function run(name, code, config) {
  ran = [];
  const result = await client.execute(code, config).catch((error) => ({ thrown: error.message }));
  seen[name] = { ...result, ran: [...ran] };
}

await client.connect();
seen.types = client.getTypeDefinitions();
seen.runtime = await client.getRuntimeDefinitions({ apis: ["cache"] });
seen.info = await client.getServerInfo();
seen.search = await client.searchAPI("deleting files", { maxResults: 2 });
seen.explore = await Promise.all(["/", "/files", "/crm/customers"].map((path) => client.exploreAPI(path)));

await run(
  "mixed",
  `const names: string[] = await api.crm.customers({ limit: 2 });
   return Promise.all(names.map((name) => api.files.read({ path: name + ".txt" })));`,
);
await run(
  "services",
  `const said = await atp.llm.call({ prompt: "hello" });
   const more = await Promise.all([llm.classify({ text: "x", categories: ["a", "b"] }), llm.extract({ prompt: "x", schema: { type: "object" } })]);
   await embedding.embed(["a cat", "a dog"]);
   return [said, ...more, (await atp.embedding.search("which dog", { topK: 1 }))[0].text];`,
);
const bulk = `const { approved } = await approval.request("Delete 3 files?");
  if (!approved) return "kept";
  const all = await Promise.allSettled(["a", "b", "c"].map((path) => api.files.remove({ path })));
  return all.map((each) => each.value ?? each.reason.status);`;
approve = (context) => context.params?.path !== "b";
await run("bulk", bulk);
approve = () => false;
await run("bulk_refused", bulk);
approve = () => true;
await run("after_approval", `return [await api.files.remove({ path: "a" }), await api.files.read({ path: "b" })]`);
await run("undefined", `return [await api.client.nothing(), await api.client.nothing()]`);
await run(
  "random",
  `const drawn = { random: Math.random(), now: Date.now(), date: new Date().toISOString() };
   await api.client.echo(drawn);
   await new Promise((go) => setTimeout(go, 300)); // long enough to pause, and so to be replayed
   return drawn;`,
);
await run("handler_throws", `await api.client.broken()`);
await run(
  "batch_throws",
  `return (await Promise.allSettled([api.client.broken(), api.client.echo()])).map((each) => each.reason.status)`,
);
await run("throws", `null.x`);
await run("syntax", `const = ;`);
await run("loop", `while (true) {}`, { timeout: 300 });
await run("sleep", `await new Promise((go) => setTimeout(go, 60000))`, { timeout: 300 });
await run("memory", `const a = []; for (;;) a.push(new Array(1e5).fill(0))`, { maxMemory: 8 << 20 });
await run("llm_limit", `for (;;) await llm.call({ prompt: "again" })`, { maxLLMCalls: 2 });
await run("provenance", `return 1`, { provenanceMode: "ast" });
await run("policies", `return 1`, { securityPolicies: [{ name: "mine" }] });
await run("context_allows", `return api.crm.export()`, { requestContext: { ticket: "T-1" } });
await run("context_denies", `return api.crm.export()`);
for (const name of ["cache_miss", "cache_hit"]) await run(name, `return api.client.echo({ n: Math.random() })`, { cacheKey: "k" });
seen.overlapping = await Promise.all(
  [1, 2, 3].map(async (n) => (await client.execute(`return [await api.client.echo({ n: ${n} }), await api.client.echo({ n: -${n} })]`)).result),
);

const progress = [];
const streamed = await client.executeStream(
  `atp.progress.report("one", 0.5); await api.crm.customers({ limit: 1 }); atp.progress.report("two", 1); return "done"`,
  {},
  undefined,
  (message, fraction) => progress.push([message, fraction]),
).catch((error) => ({ result: error.message }));
seen.stream = { result: streamed.result, progress };

await run("send_before", `return api.mail.send({ text: "hello" })`);
await run("send_after", `return api.mail.send({ text: btoa([...(await api.vault.secret())].reverse().join("")) })`);

seen.tokens = tokens.size;
console.log(JSON.stringify(seen));
