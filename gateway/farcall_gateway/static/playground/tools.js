// The page's side: four tools, written as an application would write them.
import { visibleText } from "../v1/sdk/approvals.js";
import { calculate } from "./calculator.js";

const show = (id, text) => document.getElementById(id).replaceChildren(visibleText(text));

/** The schema of an object that needs all of these properties. The panel starts from `example`. */
const object = (properties, example) => ({
  type: "object",
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
  examples: [example],
});

export function registerTools(client) {
  client.registerTool({
    name: "calculate",
    description: "Evaluate arithmetic with + - * / ^ and parentheses.",
    inputSchema: object({ expression: { type: "string", maxLength: 500 } }, { expression: "(19.5 + 4.5) * 7 / 4" }),
    effect: "read",
    retrySafe: true,
    execute({ expression }) {
      const value = calculate(expression);
      show("expression", `${expression} =`);
      show("value", String(value));
      return { value };
    },
  });

  client.registerTool({
    name: "get_location",
    description: "Get the device's position, to about a kilometre.",
    inputSchema: object({}, {}),
    effect: "read",
    consent: { message: "Share your approximate location?", categories: ["location"] },
    async execute(_, { signal }) {
      const { coords } = await new Promise((resolve, reject) => {
        signal.addEventListener("abort", () => reject(signal.reason));
        navigator.geolocation.getCurrentPosition(resolve, reject, { timeout: 20_000 });
      });
      const [latitude, longitude] = [coords.latitude, coords.longitude].map((degrees) => +degrees.toFixed(2));
      show("accuracy", "Shared, to about a kilometre");
      show("position", `${latitude}°, ${longitude}°`);
      return { latitude, longitude };
    },
  });

  client.registerTool({
    name: "set_field",
    description: "Fill in one field of the delivery form.",
    inputSchema: object(
      { field: { enum: ["name", "city"] }, value: { type: "string", maxLength: 200 } },
      { field: "city", value: "Lisbon" },
    ),
    effect: "write",
    execute({ field, value }) {
      const input = document.getElementById("delivery").elements.namedItem(field);
      const previous = input.value;
      input.value = value;
      return { field, previous, value: input.value };
    },
  });

  client.registerTool({
    name: "send_message",
    description: "Send a message on the user's behalf.",
    inputSchema: object(
      { to: { type: "string", maxLength: 200 }, text: { type: "string", maxLength: 2000 } },
      { to: "ana@example.test", text: "Running ten minutes late. Start without me." },
    ),
    effect: "send",
    execute({ to, text }) {
      const [item, recipient, body] = ["li", "small", "span"].map((tag) => document.createElement(tag));
      recipient.append("To ", visibleText(to));
      body.append(visibleText(text));
      item.append(recipient, body);
      document.getElementById("outbox").prepend(item);
      return { sent: true };
    },
  });
}
