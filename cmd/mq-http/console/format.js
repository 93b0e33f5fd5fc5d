// Formatting numbers, sizes and times for display.

/** @typedef {number | bigint} Integer */

const grouped = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {Integer} n */
export function count(n) {
	return grouped.format(n);
}

/**
 * An offset or a position, without separators, as it may be pasted into a command.
 *
 * @param {Integer} n
 */
export function digits(n) {
	return String(n);
}

/** @param {number} n */
export function compact(n) {
	return short.format(n);
}

/**
 * @param {Integer} n
 * @param {string} noun
 */
export function plural(n, noun) {
	return `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
}

/** @param {number} n */
export function rate(n) {
	return `${n > 0 && n < 1 ? n.toFixed(2) : compact(n)}/s`;
}

/** @param {Integer} bytes */
export function size(bytes) {
	const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
	let n = Number(bytes), unit = 0;

	for (; n >= 1024; unit++)
		n /= 1024;
	return `${n >= 1000 ? Math.round(n) : rounded.format(n)} ${units[unit]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
	/** @type {(large: number, a: string, small: number, b: string) => string} */
	const pair = (large, a, small, b) =>
		`${Math.floor(seconds / large)} ${a} ${Math.floor(seconds % large / small)} ${b}`;

	if (seconds === 0)
		return "0 s";
	if (seconds < 1e-3)
		return `${rounded.format(seconds * 1e6)} µs`;
	if (seconds < 1)
		return `${rounded.format(seconds * 1e3)} ms`;
	if (seconds < 60)
		return `${rounded.format(seconds)} s`;
	if (seconds < 3600)
		return pair(60, "min", 1, "s");
	return seconds < 86400 ? pair(3600, "h", 60, "min") : pair(86400, "d", 3600, "h");
}

/**
 * As 2026-12-25 10:00:00, in the browser's zone.
 *
 * @param {string | number} when
 */
export function localTime(when) {
	const date = new Date(when);

	date.setTime(date.getTime() - date.getTimezoneOffset() * 60000);
	return date.toISOString().slice(0, 19).replace("T", " ");
}

/**
 * A word of a command, quoted if a shell would need that.
 *
 * @param {string} text
 */
export function shellWord(text) {
	return /^[\w.:@%+=/-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
}

/**
 * @param {string} text
 * @param {number} length
 */
export function clip(text, length) {
	return text.length > length ? `${text.slice(0, length).toWellFormed()}…` : text;
}

/**
 * Prepare a time for the gateway, whose zone may differ.  A time in the console's
 * display format is taken to be in the browser's zone; any other is left unchanged.
 *
 * @param {string} text
 */
export function inThisZone(text) {
	const [, day, clock = "00:00"] = text.trim().match(/^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/) ?? [];
	const date = new Date(`${day}T${clock}`);

	return !isNaN(date.getTime()) && localTime(date.getTime()).startsWith(`${day} ${clock}`) ?
		date.toISOString() : text.trim();
}
