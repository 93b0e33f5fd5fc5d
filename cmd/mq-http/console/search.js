// The search page, which looks for topics, groups, message keys and ids at once.

import { listing, noneIfMissing } from "./api.js";
import { h } from "./dom.js";
import { clip, count } from "./format.js";
import { incompleteness } from "./health.js";
import { messageTable, summary } from "./messages.js";
import { table } from "./table.js";
import { empty, groupLink, link, matcher, section, topicLink, warning } from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./table.js").Column} Column */

const NAMES_SHOWN = 10, MESSAGES_SHOWN = 200;

/** @type {Column} */
const topicColumn = { title: "Topic", field: "topic", show: topicLink, kind: "short" };

/**
 * @param {"Topics" | "Groups"} title
 * @param {Column} column
 * @param {import("./table.js").Row[]} rows
 * @param {string} q
 */
function names(title, column, rows, q) {
	const field = /** @type {string} */ (column.field), matches = matcher(q);
	const found = [...new Set(rows.map(row => row[field]))].filter(matches)
		.sort((a, b) => a.length - b.length);

	return found.length > 0 && section(title,
		table([column], found.slice(0, NAMES_SHOWN).map(name => ({ [field]: name })), row => row[field]),
		found.length > NAMES_SHOWN &&
			h("p", { class: "hint" }, link(`See all ${count(found.length)}`, [title.toLowerCase()], { q })));
}

/**
 * @param {string} title
 * @param {import("./api.js").Listing} reply
 */
function messages(title, { rows, cut }) {
	return (rows.length > 0 || cut) && section(title,
		(cut || rows.length > MESSAGES_SHOWN) &&
			warning("These are only the oldest. For the newest, filter a topic's messages by this key."),
		messageTable(rows.slice(0, MESSAGES_SHOWN).map(summary), [topicColumn]));
}

/** @param {Page} page */
export function searchPage(page) {
	const { q = "" } = page.query, id = q.trim().toLowerCase();

	if (!q)
		return [page.heading("Search"), empty("Nothing to look for", "Press / and type a name, a key or an id.")];
	const results = page.region(signal => Promise.all([
		listing(["topics"], {}, { signal }),
		listing(["groups"], {}, { signal }),
		listing(["messages"], { key: q, max: MESSAGES_SHOWN + 1 }, { signal }).catch(noneIfMissing),
		/^[\da-f]{32}$/.test(id) ? listing(["messages", id], {}, { signal }).catch(noneIfMissing) : null,
	]), ([topics, groups, byKey, byId]) => {
		const found = [
			byId && messages("The message with this id", byId),
			names("Topics", { ...topicColumn, kind: "name" }, topics.rows, q),
			names("Groups", { title: "Group", field: "group", show: groupLink, kind: "name" }, groups.rows, q),
			messages("Messages with this key", byKey),
		];

		return [incompleteness(topics, byKey), found.some(Boolean) ? found : empty("Nothing was found",
			"Part of a topic's or a group's name will do, but a key or an id must be whole. Bodies are not searched.",
			"mq-tail TOPIC | grep TEXT")];
	}, { once: true });

	return [page.heading(`Search for “${clip(q, 80)}”`), results.node];
}
