// Checked by tsc and never run. Each @ts-expect-error fails the check if its line compiles.
import { z } from "zod";
import { connect } from "../src/index.js";
import { useTool } from "../src/react.js";

const client = connect({ url: "/", token: async () => "token" });
const inputSchema = z.object({ to: z.email(), copies: z.number().default(1) });

client.registerTool({
  name: "inferred",
  inputSchema,
  execute(args, { signal }) {
    const copies: number = args.copies;
    // @ts-expect-error: `to` is a string.
    const to: number = args.to;
    // @ts-expect-error: there is no such argument.
    return [copies, to, signal.aborted, args.subject];
  },
});

export function Component() {
  useTool(client, {
    name: "inferred_in_react",
    inputSchema,
    // @ts-expect-error: `to` is a string.
    execute: ({ to }) => to.toFixed(),
  });
}

client.registerTool({
  name: "stated",
  inputSchema: { type: "object" },
  execute: (args: { n: number }) => args.n,
});
client.registerTool({
  name: "emitted",
  inputSchema: z.toJSONSchema(inputSchema),
  execute: (args) => args.to,
});
client.registerTool({ name: "no_schema", execute: () => {} });

// @ts-expect-error: there is no such effect.
client.registerTool({ name: "wrong", effect: "launch", execute: () => {} });
// @ts-expect-error: there is no such event.
client.on("opened", () => {});
