// A page of the console: its heading, and the regions that it refreshes.

import { h, update } from "./dom.js";
import { problem } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{node: HTMLElement, refresh: () => Promise<void>, redraw: () => void}} Region */

export const REFRESH_MS = 2000;

// A slow answer lengthens the pause, so that the console puts little load on a large store.
const PAUSE_FACTOR = 10, PAUSE_MAX_MS = 30000;

/**
 * Run the job now, and again after each pause, except while the tab is hidden.
 *
 * @param {() => Promise<void>} job
 * @param {AbortSignal} [signal] stops the repetition
 */
export async function repeat(job, signal) {
	while (!signal?.aborted) {
		if (document.hidden) {
			await new Promise(resolve =>
				document.addEventListener("visibilitychange", resolve, { once: true, signal }));
			continue;
		}
		const began = performance.now();

		await job();
		const pause = Math.min(PAUSE_FACTOR * (performance.now() - began), PAUSE_MAX_MS);

		await new Promise(resolve => setTimeout(resolve, Math.max(REFRESH_MS, pause)));
	}
}

export class Page {
	#leaving = new AbortController();
	signal = this.#leaving.signal;

	/** @param {import("./links.js").Place} place */
	constructor(place) {
		this.place = place;
		this.query = place.query;
	}

	leave() {
		this.#leaving.abort();
	}

	/**
	 * @param {string} title
	 * @param {Child} trail links to the parent pages
	 * @param {Child} actions
	 */
	heading(title, trail = null, actions = null) {
		document.title = `${title} · mq`;
		return h("div", { class: "heading" },
			h("div", {}, trail && h("p", { class: "trail" }, trail), h("h1", {}, title)),
			h("div", { class: "actions" }, actions));
	}

	/**
	 * A part of the page that shows what is loaded.  If loading fails, the last
	 * good data stays, dimmed, under the error message.
	 *
	 * @template T
	 * @param {(signal: AbortSignal) => Promise<T>} load
	 * @param {(data: T) => Child} render
	 * @param {{once?: boolean}} options
	 * @returns {Region}
	 */
	region(load, render, { once = false } = {}) {
		const node = h("div", { class: "region", "aria-busy": "true" },
			h("p", { class: "loading" }, "Loading… ",
				h("span", {}, "The store is slow to answer; a broker group may be down.")));
		/** @type {T | undefined} */
		let data;
		/** @type {Error | null} */
		let error = null;
		let latest = 0;

		const redraw = () => {
			if (data === undefined && !error)
				return;
			node.removeAttribute("aria-busy");
			update(node, [
				error && problem(error, once ? refresh : null),
				data !== undefined &&
					h("div", { "data-key": "data", class: error && "stale" }, render(data)),
			]);
		};
		const refresh = async () => {
			const turn = ++latest;
			const [outcome] = await Promise.allSettled([load(this.signal)]);

			if (turn !== latest || this.signal.aborted)
				return;
			error = outcome.status === "rejected" ? outcome.reason : null;
			if (outcome.status === "fulfilled")
				data = outcome.value;
			redraw();
		};

		if (once)
			refresh();
		else
			repeat(refresh, this.signal);
		return { node, refresh, redraw };
	}
}
