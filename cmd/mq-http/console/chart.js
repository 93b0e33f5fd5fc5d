// A line graph of the last few minutes.  The pointer or the arrow keys pick the
// moment whose values its legend gives.

import { h, svg, update } from "./dom.js";
import { localTime } from "./format.js";

/** @typedef {{time: number, [field: string]: number | null}} Point null makes a gap */
/** @typedef {{label: string, field: string}} Series */

const HEIGHT = 150, TOP = 8, BOTTOM = 22, LEFT = 56, RIGHT = 8;
const MINUTE_MS = 60000;

/**
 * The top of the axis: a round number whose half is round too.
 *
 * @param {number} highest
 */
function ceiling(highest) {
	const power = 10 ** Math.floor(Math.log10(highest));

	return power * ([1, 2, 4, 6, 8].find(step => step * power >= highest) ?? 10);
}

export class Chart {
	/** @type {Point[]} */
	#points = [];
	/** @type {number | null} the time that is picked */
	#picked = null;
	#legend = h("div", { class: "legend" });
	#plot = h("div", { class: "plot", tabindex: 0, role: "img" });

	/**
	 * @param {string} title
	 * @param {Series[]} series
	 * @param {(value: number) => string} format
	 * @param {number} least the lowest that the top of the axis may be
	 */
	constructor(title, series, format, least) {
		this.title = title;
		this.series = series;
		this.format = format;
		this.least = least;
		this.node = h("figure", { class: "chart" }, h("figcaption", {}, title), this.#legend, this.#plot);
		this.#plot.onpointermove = event =>
			this.#pickNear(event.clientX - this.#plot.getBoundingClientRect().left);
		this.#plot.onpointerleave = this.#plot.onblur = () => this.#pick(undefined);
		this.#plot.onkeydown = event => this.#step(event);
		new ResizeObserver(() => this.#draw()).observe(this.#plot);
	}

	/** @param {Point[]} points oldest first */
	show(points) {
		this.#points = points;
		this.#draw();
	}

	/** @param {Point | undefined} point */
	#pick(point) {
		this.#picked = point?.time ?? null;
		this.#draw();
	}

	/** @param {number} x */
	#pickNear(x) {
		/** @param {Point} point */
		const distance = point => Math.abs(this.#x(point.time) - x);

		this.#pick(this.#points.toSorted((a, b) => distance(a) - distance(b))[0]);
	}

	/** @param {KeyboardEvent} event */
	#step(event) {
		const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
		const at = this.#points.findIndex(point => point.time === this.#picked);

		if (by && !event.altKey)
			this.#pick(this.#points[Math.max(0, (at < 0 ? this.#points.length - 1 : at) + by)]);
	}

	/** The length of the time axis, which grows by whole minutes as points arrive. */
	get #spanMs() {
		const covered = this.#points.length > 0 ? this.#now - this.#points[0].time : 0;

		return Math.max(1, Math.ceil(covered / MINUTE_MS)) * MINUTE_MS;
	}

	get #now() {
		return this.#points.at(-1)?.time ?? 0;
	}

	#width = 0;

	/** @param {number} time */
	#x(time) {
		return this.#width - RIGHT - (this.#now - time) / this.#spanMs * (this.#width - LEFT - RIGHT);
	}

	/**
	 * @param {number} top
	 * @param {(value: number) => number} y
	 */
	#axes(top, y) {
		const right = this.#width - RIGHT;
		/** @type {(x: number, anchor: string, text: string) => SVGElement} */
		const below = (x, anchor, text) => svg("text", { x, y: HEIGHT - 4, "text-anchor": anchor }, text);
		/** @param {number} ms */
		const ago = ms => ms < MINUTE_MS ? `${ms / 1000} s ago` : `${ms / MINUTE_MS} min ago`;

		return [
			[0, top / 2, top].map(value => [
				svg("line", { class: "grid", x1: LEFT, x2: right, y1: y(value), y2: y(value) }),
				svg("text", { x: LEFT - 8, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
			]),
			below(LEFT, "start", ago(this.#spanMs)),
			below((LEFT + right) / 2, "middle", ago(this.#spanMs / 2)),
			below(right, "end", "now"),
		];
	}

	/**
	 * Each run begins with a line of no length, so that a lone point shows as a dot.
	 *
	 * @param {string} field
	 * @param {(value: number) => number} y
	 */
	#line(field, y) {
		return this.#points.map(({ time, [field]: value }, i) => {
			if (value === null)
				return "";
			const at = `${this.#x(time).toFixed(1)},${y(value).toFixed(1)}`;

			return i > 0 && this.#points[i - 1][field] !== null ? `L${at}` : `M${at}h0`;
		}).join("");
	}

	#draw() {
		const values = this.series.flatMap(({ field }) => this.#points.map(point => point[field] ?? 0));
		const top = ceiling(Math.max(this.least, ...values));
		/** @param {number} value */
		const y = value => HEIGHT - BOTTOM - value / top * (HEIGHT - TOP - BOTTOM);
		const picked = this.#points.find(point => point.time === this.#picked);
		const readings = this.series.map(({ label, field }) => {
			const value = (picked ?? this.#points.at(-1))?.[field] ?? null;

			return { label, text: value === null ? "–" : this.format(value) };
		});

		update(this.#legend, [
			readings.map(({ label, text }, i) =>
				h("span", { class: `series${i}` }, h("b", {}, text), ` ${label}`)),
			picked && h("time", {}, localTime(picked.time).slice(11)),
		]);
		this.#plot.ariaLabel =
			`${this.title}: ${readings.map(({ label, text }) => `${text} ${label}`).join(", ")}`;
		this.#width = Math.max(this.#plot.clientWidth, LEFT + RIGHT);
		update(this.#plot, svg("svg", { width: this.#width, height: HEIGHT },
			this.#axes(top, y),
			this.series.map(({ field }, i) => svg("path", { class: `series${i}`, d: this.#line(field, y) })),
			picked && svg("line", {
				class: "cursor", x1: this.#x(picked.time), x2: this.#x(picked.time), y1: TOP, y2: y(0),
			})));
	}
}
