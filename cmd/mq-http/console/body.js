// Formatting a message's body and key for display.

import { clip, size } from "./format.js";

/** @typedef {import("./table.js").Row} Row */

const PREVIEW_LENGTH = 200, HEX_ROW = 16, INDENT_MAX = 32;

/** @param {Row} message */
export function bodySize({ body, body_base64 }) {
	return body_base64 === undefined ? new Blob([body ?? ""]).size :
		body_base64.length / 4 * 3 - (body_base64.slice(-2).split("=").length - 1);
}

/**
 * @param {string} base64
 * @param {number} most bytes to decode
 */
function decode(base64, most) {
	return [...atob(base64.slice(0, Math.ceil(most / 3) * 4)).slice(0, most)].map(c => c.charCodeAt(0));
}

/** @param {number[]} bytes */
function hex(bytes) {
	return bytes.map(byte => byte.toString(16).padStart(2, "0")).join(" ");
}

/**
 * Format bytes as hexdump -C does.
 *
 * @param {string} base64
 * @param {number} most
 */
export function hexDump(base64, most) {
	const bytes = decode(base64, most), lines = [];

	for (let at = 0; at < bytes.length; at += HEX_ROW) {
		const row = bytes.slice(at, at + HEX_ROW);
		const text = String.fromCharCode(...row).replace(/[^ -~]/g, ".");

		lines.push(`${at.toString(16).padStart(8, "0")}  ${hex(row).padEnd(HEX_ROW * 3)} ${text}`);
	}
	return lines.join("\n");
}

/**
 * Escape control characters, and those that change the direction of the text.
 *
 * @param {string} text
 */
export function visible(text) {
	return text.replace(/[\0-\x08\x0b-\x1f]/g, c => String.fromCharCode(0x2400 + c.charCodeAt(0)))
		.replace(/[\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
			c => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** @param {string} text */
export function brief(text) {
	return visible(clip(text, PREVIEW_LENGTH));
}

/**
 * @param {Row} message
 * @returns {string | undefined}
 */
export function keyText({ key, key_base64 }) {
	return key_base64 === undefined ? key : `binary: ${hex(decode(key_base64, Infinity))}`;
}

/** @param {Row} message */
export function bodyPreview(message) {
	if (message.body_base64 !== undefined)
		return `binary, ${size(bodySize(message))}: ${hex(decode(message.body_base64, HEX_ROW))}`;
	return message.body === null ? "(null)" : brief(message.body) || "(empty)";
}

/** @param {string} text */
export function isJson(text) {
	try {
		return /^\s*[[{]/.test(text) && Boolean(JSON.parse(text));
	} catch {
		return false;
	}
}

/**
 * Indent JSON without parsing it, which would round long numbers and drop repeated names.
 *
 * @param {string} json or the start of it
 */
export function indentJson(json) {
	let depth = 0;
	/** @param {number} by */
	const newline = by => `\n${"  ".repeat(Math.min(depth += by, INDENT_MAX))}`;

	return json.replace(/"(?:[^"\\]|\\.)*"?|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, token => {
		switch (token) {
		case "{": case "[":
			return token + newline(1);
		case "}": case "]":
			return newline(-1) + token;
		case ",":
			return token + newline(0);
		case ":":
			return ": ";
		default:
			return token.trim() && token;
		}
	});
}
