// Small parts that several pages share.

import { h, update } from "./dom.js";
import { localTime } from "./format.js";
import { href, remember } from "./links.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {"good" | "warn" | "bad" | "plain"} Tone */

const TOAST_MS = 8000;

/** @type {Record<number, [string, string?]>} */
const PROBLEMS = {
	0: ["The gateway does not answer", "Check that mq-http is running."],
	400: ["That was not understood"],
	401: ["You are not logged in", "Reload the page to give your name and password."],
	403: ["You are not allowed to do that", "Rights are given in the access file; see mq-access(5)."],
	404: ["Not found"],
	429: ["You are over your quota"],
	502: ["The gateway does not answer", "Check that mq-http is running."],
	503: ["Not possible at the moment"],
};

/**
 * @param {Error & {status?: number}} error
 * @param {(() => void) | null} retry
 */
export function problem(error, retry = null) {
	const [title, advice] = PROBLEMS[error.status ?? -1] ?? ["That failed"];

	return h("div", { class: "notice bad", role: "alert", "data-key": "problem" },
		h("div", {}, h("strong", {}, title), error.message && h("p", {}, error.message),
			advice && h("p", {}, advice)),
		retry && button("Try again", retry));
}

/** @param {Child} text */
export function warning(text) {
	return h("div", { class: "notice warn", "data-key": "warning" }, h("p", {}, text));
}

/**
 * @param {string} title
 * @param {Child} [text]
 * @param {string} [command] a shell command that would create something to show
 */
export function empty(title, text, command) {
	return h("div", { class: "empty" }, h("strong", {}, title), text && h("p", {}, text),
		command && h("pre", {}, command));
}

/**
 * @param {string} title
 * @param {...Child} children
 */
export function section(title, ...children) {
	return h("section", { "data-key": title }, h("h2", {}, title), children);
}

/**
 * @param {string} label
 * @param {() => void} onclick
 * @param {import("./dom.js").Attributes} attributes
 */
export function button(label, onclick, attributes = {}) {
	return h("button", { type: "button", onclick, ...attributes }, label);
}

/**
 * @param {string} label
 * @param {HTMLElement} control
 */
export function field(label, control) {
	return h("label", {}, h("span", {}, label), control);
}

/**
 * @param {string} name
 * @param {string[][]} choices values and their labels
 * @param {string} [chosen]
 */
export function select(name, choices, chosen) {
	return h("select", { name }, choices.map(([value, label = value]) =>
		h("option", { value, selected: value === chosen }, label)));
}

/**
 * @param {string} name
 * @param {string} [value]
 * @param {import("./dom.js").Attributes} attributes
 */
export function input(name, value, attributes = {}) {
	return h("input", { name, value, autocomplete: "off", spellcheck: "false", ...attributes });
}

/**
 * A box whose text, kept in the address as "q", narrows a list.
 *
 * @param {import("./page.js").Page} page
 * @param {string} label
 * @param {() => void} redraw
 */
export function filterBox(page, label, redraw) {
	const box = input("filter", page.query.q, { type: "search", placeholder: label, "aria-label": label });

	box.oninput = () => {
		remember(page.place, { q: box.value, page: "" });
		redraw();
	};
	return box;
}

/**
 * @param {string} [text]
 * @returns {(name: string) => boolean} whether a name has every word of it, in either case
 */
export function matcher(text = "") {
	const words = text.toLowerCase().split(/\s+/);

	return name => words.every(word => name.toLowerCase().includes(word));
}

/**
 * @param {Tone} tone
 * @param {string} text
 */
export function badge(tone, text) {
	return h("span", { class: `badge ${tone}` }, text);
}

/** @param {[string, Child][]} figures labels and values */
export function tiles(figures) {
	return h("dl", { class: "tiles" }, figures.map(([label, value]) =>
		h("div", {}, h("dt", {}, label), h("dd", {}, value))));
}

/** @param {[string, Child][]} pairs those with no value are left out */
export function facts(pairs) {
	return h("dl", { class: "facts" }, pairs
		.filter(([, value]) => value !== undefined && value !== null && value !== false)
		.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]));
}

/** @param {string} when */
export function time(when) {
	return h("time", { datetime: when, title: when }, localTime(when));
}

/**
 * @param {Child} text
 * @param {string[]} parts
 * @param {import("./links.js").Query} [query]
 */
export function link(text, parts, query) {
	return h("a", { href: href(parts, query) }, text);
}

/** @param {string} name */
export const topicLink = name => link(name, ["topics", name]);

/** @param {string} name */
export const groupLink = name => link(name, ["groups", name]);

let toastTimer = 0;

/** @param {string} text what has just been done */
export function toast(text) {
	const node = /** @type {HTMLElement} */ (document.getElementById("toast"));

	update(node, text);
	clearTimeout(toastTimer);
	toastTimer = setTimeout(() => update(node, null), TOAST_MS);
}
