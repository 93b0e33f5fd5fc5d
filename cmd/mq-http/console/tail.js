// A topic's messages as they arrive.

import { Failure, listing, parse, url } from "./api.js";
import { h, update } from "./dom.js";
import { count, plural, shellWord } from "./format.js";
import { filterForm, filtersOf, messageTable, summary } from "./messages.js";
import { REFRESH_MS } from "./page.js";
import { topicHeading } from "./topics.js";
import { badge, button, empty, problem } from "./widgets.js";

const KEPT = 200, DRAW_MS = 250;

// If more than this arrives between two draws, skip to the topic's end rather than fall behind.
const BURST_MESSAGES = 2000, BURST_BYTES = 8 << 20;

class Tail {
	/** @type {import("./table.js").Row[]} newest first */
	rows = [];
	received = 0;
	paused = false;
	live = false;
	skipped = false;
	expired = false;
	/** @type {Error | null} */
	error = null;

	/** @type {EventSource | null} */
	#source = null;
	/** @type {string[]} */
	#pending = [];
	#pendingBytes = 0;
	#token = "";
	#attempt = 0;
	#drawTimer = 0;
	#retryTimer = 0;

	/**
	 * @param {string} topic
	 * @param {import("./page.js").Page} page
	 * @param {() => void} draw
	 */
	constructor(topic, page, draw) {
		this.parts = ["topics", topic, "messages"];
		this.filters = filtersOf(page.query);
		this.signal = page.signal;
		this.draw = draw;
		document.addEventListener("visibilitychange", () => this.connect(), { signal: page.signal });
		page.signal.addEventListener("abort", () => this.#close());
	}

	#close() {
		clearTimeout(this.#retryTimer);
		this.#attempt++;
		this.#source?.close();
		this.#source = null;
	}

	/** @param {Error | null} error */
	#retryLater(error) {
		this.#close();
		this.#retryTimer = setTimeout(() => this.connect(), REFRESH_MS);
		this.error = error;
		this.live &&= !error;
		this.draw();
	}

	/** Resume after the last event, unless the stream is paused or the tab is hidden. */
	async connect() {
		this.#close();
		if (this.paused || document.hidden || this.signal.aborted)
			return;
		const attempt = this.#attempt;
		// Make a plain request first: an EventSource reports neither why it failed nor its starting position.
		const [end] = await Promise.allSettled([
			listing(this.parts, { ...this.filters, last: 0, wait: 0 }, { signal: this.signal })]);

		if (attempt !== this.#attempt)
			return;
		if (end.status === "rejected")
			return this.#retryLater(end.reason);
		if (!this.#token) {
			this.#token = end.value.token;
			this.#show(end.value.rows, end.value.rows.length);
		}
		this.#source = new EventSource(url(this.parts, { ...this.filters, after: this.#token, format: "sse" }));
		this.#source.onopen = () => {
			this.live = true;
			this.error = null;
			this.draw();
		};
		this.#source.onmessage = event => this.#take(event);
		this.#source.addEventListener("missed", () => {
			this.expired = true;
			this.draw();
		});
		this.#source.onerror = () => this.#retryLater(new Failure(503, "the stream of messages was broken off"));
	}

	/** @param {MessageEvent} event */
	#take({ data, lastEventId }) {
		this.#token = lastEventId;
		this.#pending.push(data);
		this.#pendingBytes += data.length;
		this.#drawTimer ||= setTimeout(() => this.#flush(), DRAW_MS);
		if (this.#pending.length < BURST_MESSAGES && this.#pendingBytes < BURST_BYTES)
			return;
		this.#token = "";
		this.skipped = true;
		this.#retryLater(null);
	}

	#flush() {
		this.#show(this.#pending.slice(-KEPT).map(parse), this.#pending.length);
		this.#pending = [];
		this.#pendingBytes = this.#drawTimer = 0;
	}

	/**
	 * @param {import("./table.js").Row[]} messages oldest first
	 * @param {number} received
	 */
	#show(messages, received) {
		this.rows = [...messages.map(summary).reverse(), ...this.rows].slice(0, KEPT);
		this.received += received;
		this.draw();
	}
}

/**
 * @param {import("./page.js").Page} page
 * @param {string} topic
 */
export function tailPage(page, topic) {
	const node = h("div");
	const toggle = () => {
		tail.paused = !tail.paused;
		tail.live = false;
		tail.connect();
		draw();
	};
	const draw = () => update(node, [
		tail.error && problem(tail.error),
		h("div", { class: "actions toolbar", "data-key": "bar" },
			button(tail.paused ? "Resume" : "Pause", toggle),
			tail.live ? badge("good", "live") : badge("plain", tail.paused ? "paused" : "connecting"),
			h("span", { class: "nothing" }, `${plural(tail.received, "message")} received`,
				tail.received > KEPT && `; the newest ${count(KEPT)} are shown`,
				tail.skipped && ". They came too fast, so some were skipped.",
				tail.expired && `${tail.skipped ? "" : "."} Some expired before they were read.`)),
		tail.rows.length > 0 ? messageTable(tail.rows) :
			empty("Waiting for messages", "Each will show here as it is stored.",
				`echo hello | mq-append ${shellWord(topic)}`),
	]);
	const tail = new Tail(topic, page, draw);

	tail.connect();
	draw();
	return [topicHeading(page, topic), filterForm(page, "Filter"), node];
}
