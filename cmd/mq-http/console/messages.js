// Browsing a topic's messages, a page at a time.
//
// A page is addressed by a time and, since a whole batch has the same time, by how
// many messages of that time to skip.  So a page does not shift when more arrive.

import { listing } from "./api.js";
import { bodyPreview, brief, keyText } from "./body.js";
import { h } from "./dom.js";
import { digits, inThisZone, plural, shellWord } from "./format.js";
import { incompleteness } from "./health.js";
import { go, href } from "./links.js";
import { numeric, table } from "./table.js";
import { topicHeading } from "./topics.js";
import { empty, field, input, link, select, time, warning } from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./table.js").Row} Row */
/** @typedef {import("./table.js").Column} Column */
/** @typedef {import("./api.js").Listing & {next?: import("./links.js").Query | null}} Sheet */

const PAGE_MESSAGES = 50;

/** @type {Column} */
export const storedColumn = { title: "Stored", show: row => link(time(row.time), ["messages", row.id]) };

/** @type {Column} */
export const bodyColumn = { title: "Body", kind: "long", show: row => h("code", {}, row.preview) };

/**
 * A small summary of a message, with only what a table shows.
 *
 * @param {Row} message
 * @returns {Row}
 */
export function summary(message) {
	const { id, time, topic, queue, offset, tag } = message, key = keyText(message);

	// A slice would keep the whole of its string alive.
	return structuredClone({
		id, time, topic, queue, offset,
		key: key && brief(key), tag: tag && brief(tag), preview: bodyPreview(message),
	});
}

/**
 * @param {Row[]} rows summaries
 * @param {Column[]} extra
 */
export function messageTable(rows, extra = []) {
	const labels = [{ title: "Key", field: "key", kind: "short" }, { title: "Tag", field: "tag", kind: "short" }];

	return table([
		storedColumn, ...extra, numeric("Queue", "queue", String), numeric("Offset", "offset", digits),
		...labels.filter(({ field }) => rows.some(row => row[field])), bodyColumn,
	], rows, row => `${row.id} ${row.offset}`);
}

/** @param {Record<string, string>} query */
export function filtersOf({ queue, key, tag, header }) {
	return { queue, key, tag, header };
}

/**
 * A form whose fields become the page's address.
 *
 * @param {Page} page
 * @param {string} verb
 * @param {import("./dom.js").Child} [first] fields before the filters
 */
export function filterForm(page, verb, first) {
	const { queue, key, tag, header } = page.query;
	const form = h("form", { class: "controls" }, first,
		field("Queue", input("queue", queue, { type: "number", min: 0, placeholder: "all" })),
		field("Key", input("key", key)),
		field("Tag", input("tag", tag)),
		field("Header", input("header", header, { placeholder: "name=value" })),
		h("button", { name: "apply" }, verb));

	form.onsubmit = event => {
		event.preventDefault();
		go(href(page.place.parts, Object.fromEntries([...new FormData(form)].map(pair => pair.map(String)))));
	};
	return form;
}

/**
 * @param {string} topic
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<Sheet>} newest first, unless it is from an offset or a time
 */
export async function loadSheet(topic, query, signal) {
	const { from, at = "", edge } = query, skip = Math.max(0, parseInt(query.skip) || 0);
	const wanted = skip + PAGE_MESSAGES + 1;
	const position = from === "offset" ? { offset: at, max: wanted } :
		from === "time" ? { since: edge ?? inThisZone(at), max: wanted } :
			from === "oldest" ? { since: edge, max: wanted } : { until: edge, last: wanted };
	const reply = await listing(["topics", topic, "messages"], { ...filtersOf(query), ...position }, { signal });
	const backward = "last" in position;

	// A truncated reply lacks the newest messages, so the next page's position is unknown.
	if (backward && reply.cut)
		return { ...reply, rows: reply.rows.toReversed(), next: null };
	const seen = (backward ? reply.rows.toReversed() : reply.rows).slice(0, skip + PAGE_MESSAGES);
	const rows = seen.slice(skip), last = rows.at(-1);

	if (!last || (reply.rows.length < wanted && !reply.cut))
		return { ...reply, rows, next: null };
	return { ...reply, rows, next: from === "offset" ? { at: BigInt(last.offset) + 1n } :
		{ edge: last.time, skip: seen.filter(row => row.time === last.time).length } };
}

/**
 * @param {Page} page
 * @param {Sheet} sheet
 * @param {import("./dom.js").Child} rows
 */
export function pagedSheet(page, sheet, rows) {
	const { parts, query } = page.place, forward = ["offset", "time", "oldest"].includes(query.from);
	/** @type {(label: string, changes: import("./links.js").Query) => HTMLElement} */
	const turn = (label, changes) => h("a", { class: "button", href: href(parts, { ...query, ...changes }) }, label);

	return [
		incompleteness(sheet),
		sheet.cut && warning("These messages are too large to list a whole page of them. " +
			"To see each one, start from the oldest, an offset or a time."),
		rows,
		h("div", { class: "pager" },
			h("span", {}, `${plural(sheet.rows.length, "message")}, ${forward ? "oldest" : "newest"} first`),
			query.edge && turn("First page", { edge: null, skip: null }),
			sheet.next && turn(forward ? "Newer" : "Older", sheet.next)),
	];
}

/** @param {Record<string, string>} query */
function positionFields({ from, at }) {
	const kind = select("from", [["", "The newest"], ["oldest", "The oldest"], ["offset", "An offset"],
		["time", "A time"]], from);
	const value = input("at", at, { required: true }), valueField = field("At", value);

	const adapt = () => {
		valueField.hidden = value.disabled = !["offset", "time"].includes(kind.value);
		value.placeholder = kind.value === "time" ? "20m ago" : "0";
	};

	kind.onchange = adapt;
	adapt();
	return [field("Start from", kind), valueField];
}

/**
 * @param {Page} page
 * @param {string} topic
 */
export function messagesPage(page, topic) {
	const narrowed = Object.values(page.query).some(Boolean);
	const list = page.region(signal => loadSheet(topic, page.query, signal), sheet => {
		if (sheet.rows.length > 0 || sheet.cut)
			return pagedSheet(page, sheet, messageTable(sheet.rows.map(summary)));
		return narrowed ? empty("No message matches", "Try another start, or fewer filters.") :
			empty("This topic has no messages", "None has been stored, or all have expired.",
				`echo hello | mq-append ${shellWord(topic)}`);
	}, { once: true });

	return [topicHeading(page, topic), filterForm(page, "Show", positionFields(page.query)), list.node];
}
