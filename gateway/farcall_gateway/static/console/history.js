// Ended calls from before the feed began, which the gateway finds in the audit trail.

import { api } from "./api.js";

const ENOUGH = 100;
const PAGES = 5;
const TYPING_MS = 300;

/** One search. It goes back a bounded way by itself, and further when asked. */
export class History {
  calls = [];
  /** How far back it has looked, or null once that is all the way. */
  until_ms = undefined;
  isBusy = true;
  /** How many lists' worth the operator has asked for. */
  depth = 1;
  #query;
  #changed;
  #isDropped = false;

  constructor(text, states, changed) {
    this.#query = new URLSearchParams([["text", text], ["limit", ENOUGH], ...states.map((each) => ["state", each])]);
    this.#changed = changed;
    if (states.length) setTimeout(() => this.goOn(), TYPING_MS);
    else [this.until_ms, this.isBusy] = [null, false];
  }

  drop() {
    this.#isDropped = true;
  }

  async goOn() {
    const wanted = this.calls.length + ENOUGH;
    this.isBusy = true;
    try {
      for (let left = PAGES; left && !this.#isDropped && this.until_ms !== null && this.calls.length < wanted; left--) {
        const page = await api(`endings?${this.#query}${this.until_ms ? `&until_ms=${this.until_ms}` : ""}`);
        this.calls.push(...page.events.map(({ call_id, at_ms, ...event }) => ({ ...event, id: call_id, at: at_ms })));
        this.until_ms = page.until_ms;
        this.#changed();
      }
    } catch (error) {
      this.#changed(error);
    }
    this.isBusy = false;
    this.#changed();
  }
}
