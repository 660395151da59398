import { FarcallError } from "./errors.js";

/** One connection. It sends `hello`, and lasts until `signal` aborts or it calls `fail`. Returns its `send`. */
export type Dial = (
  url: string,
  hello: string,
  signal: AbortSignal,
  receive: (message: string) => void,
  fail: (error: unknown) => void,
) => (message: string) => void;

export const dialWebSocket: Dial = (url, hello, signal, receive, fail) => {
  const socket = new WebSocket(`${url.replace(/^http/, "ws")}/v1/connect`);
  socket.onopen = () => socket.send(hello);
  socket.onmessage = (event) => receive(event.data);
  socket.onclose = socket.onerror = () => fail(new FarcallError("unreachable", "The WebSocket closed."));
  signal.addEventListener("abort", () => socket.close());
  return (message) => socket.send(message);
};
