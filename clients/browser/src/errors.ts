/** A fault of the connection, the token or a tool's definition. `code` is stable. */
export class FarcallError extends Error {
  override name = "FarcallError";

  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** Text for whatever was thrown. It never throws, and is never empty. */
export function describe(thrown: unknown): string {
  try {
    const message = (thrown as Error | undefined)?.message;
    if (message && typeof message === "string") return message;
    const plain = typeof thrown === "object" && !(thrown instanceof Error);
    return (plain ? JSON.stringify(thrown) : String(thrown)) || "No message.";
  } catch {
    return "No message.";
  }
}

export interface Deferred<T> {
  promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** A promise that nobody has to await: its failure is also reported as an event. */
export function defer<T = void>(): Deferred<T> {
  const deferred = {} as Deferred<T>;
  deferred.promise = new Promise((resolve, reject) => Object.assign(deferred, { resolve, reject }));
  deferred.promise.catch(() => {});
  return deferred;
}
