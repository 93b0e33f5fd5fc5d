// Requests to the gateway.

import { path } from "./links.js";

/** @typedef {import("./links.js").Query} Query */
/** @typedef {import("./table.js").Row} Row */
/**
 * @typedef {object} Listing
 * @property {Row[]} rows
 * @property {boolean} incomplete rows are missing because a broker group is down
 * @property {string} token the position from which to continue reading messages
 * @property {boolean} cut the reply was too long, so only its start was read
 */

const LISTING_BYTES_MAX = 48 << 20;

export class Failure extends Error {
	/**
	 * @param {number} status 0 if there was no reply
	 * @param {string} message
	 */
	constructor(status, message) {
		super(message);
		this.status = status;
	}
}

/**
 * As JSON.parse, but an integer that a double would round becomes a BigInt.
 *
 * @param {string} text
 * @returns {Row}
 */
export function parse(text) {
	/** @type {(key: string, value: any, context?: {source: string}) => any} */
	const exact = (_, value, context) =>
		typeof value === "number" && !Number.isSafeInteger(value) && /^\d+$/.test(context?.source ?? "") ?
			BigInt(context.source) : value;

	return JSON.parse(text, /":\d{16}/.test(text) ? exact : undefined);
}

/**
 * Build an absolute URL.  fetch refuses a relative one if the page's URL contains a password.
 *
 * @param {string[]} parts
 * @param {Query} [query]
 */
export function url(parts, query) {
	return new URL(path(parts, query), location.origin + location.pathname).href;
}

/** @returns {never} */
function unreachable() {
	throw new Failure(0, "");
}

/**
 * @param {string[]} parts
 * @param {Query} query
 * @param {RequestInit} options
 */
async function request(parts, query, options) {
	const reply = await fetch(url(parts, query), { cache: "no-store", ...options }).catch(unreachable);

	if (reply.ok)
		return reply;
	// An error page from a proxy may not be JSON.
	const refusal = await reply.json().catch(() => null);

	throw new Failure(reply.status, refusal?.error ?? `HTTP status ${reply.status}`);
}

/**
 * @param {string[]} parts
 * @param {Query} query
 * @param {RequestInit} options
 */
export async function object(parts, query = {}, options = {}) {
	return parse(await (await request(parts, query, options)).text().catch(unreachable));
}

/**
 * @param {string[]} parts
 * @param {Query} query
 * @param {RequestInit} options
 * @returns {Promise<Listing>}
 */
export async function listing(parts, query = {}, options = {}) {
	const reply = await request(parts, query, options);
	const reader = /** @type {ReadableStream} */ (reply.body).pipeThrough(new TextDecoderStream()).getReader();
	let text = "", done = false;

	while (!done && text.length <= LISTING_BYTES_MAX) {
		const part = await reader.read().catch(unreachable);

		text += part.value ?? "";
		done = part.done;
	}
	await reader.cancel();
	return {
		rows: text.split("\n").slice(0, -1).map(parse),
		incomplete: reply.headers.has("MQ-Incomplete"),
		token: reply.headers.get("MQ-After") ?? "",
		cut: !done,
	};
}

/**
 * A handler for catch() that turns "not found" into an empty listing.
 *
 * @param {Failure} failure
 * @returns {Listing}
 */
export function noneIfMissing(failure) {
	if (failure.status !== 404)
		throw failure;
	return { rows: [], incomplete: false, token: "", cut: false };
}
