// The page that lists groups, and the page for one group.

import { confirmRedrive, confirmSeek } from "./actions.js";
import { listing } from "./api.js";
import { h } from "./dom.js";
import { count, digits, duration, plural, shellWord } from "./format.js";
import { incompleteness, stateBadge, stateOf } from "./health.js";
import { longTable, numeric } from "./table.js";
import {
	button, empty, filterBox, groupLink, link, matcher, section, tiles, topicLink,
} from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./table.js").Row} Row */

/**
 * @param {Page} page
 * @param {() => void} redraw
 * @param {Row[]} rows of groups in topics
 * @param {string} [omitted] a field that is the same in all
 */
export function groupTable(page, redraw, rows, omitted) {
	const columns = [
		{ title: "Group", field: "group", show: groupLink, kind: "name" },
		{ title: "Topic", field: "topic", show: topicLink, kind: "name" },
		{ title: "State", field: "state", show: (_, row) => stateBadge(row) },
		numeric("Members", "members"),
		numeric("Lag", "lag"),
		numeric("Behind", "lag_seconds", duration),
		numeric("Leases", "leases"),
		numeric("Retries", "retries"),
		numeric("Dead letters", "dead", (dead, row) => dead ? link(count(dead), ["dead", row.group]) : "0"),
	];

	// "Caught up" and "reading" sort alike, as a healthy group alternates between them and its row would jump.
	return longTable(page, redraw, columns.filter(column => column.field !== omitted),
		rows.map(row => ({ ...row, state: Math.max(stateOf(row).rank, row.dead ? 2 : 1) })),
		row => `${row.group} ${row.topic}`, { order: "-state" });
}

/** @param {Page} page */
export function groupsPage(page) {
	/** @param {Row[]} all */
	const groups = all => {
		const matches = matcher(page.query.q);
		const rows = all.filter(row => matches(`${row.group} ${row.topic}`));

		if (all.length === 0)
			return empty("No groups yet", "A group shares out a topic's messages, and remembers its place.",
				"mq-work -g GROUP -f TOPIC -- COMMAND");
		return rows.length > 0 ? groupTable(page, list.redraw, rows) :
			empty("No group matches", "No group has that text in its name or its topic's.");
	};
	const list = page.region(signal => listing(["groups"], {}, { signal }),
		reply => [incompleteness(reply), groups(reply.rows)]);

	return [page.heading("Groups", null, filterBox(page, "Filter by group or topic", list.redraw)), list.node];
}

/**
 * @param {Row[]} rows of a group's queues
 * @returns {Row[]} one for each topic
 */
function byTopic(rows) {
	return [...Map.groupBy(rows, row => row.topic)].map(([topic, queues]) => ({
		topic,
		queues: queues.length,
		members: queues[0].members,
		lag: sum(queues, "lag"),
		lag_seconds: queues.reduce((most, row) => Math.max(most, row.lag_seconds), 0),
		leases: sum(queues, "leases"),
		retries: sum(queues, "retries"),
	}));
}

/**
 * @param {Row[]} rows
 * @param {string} field
 */
function sum(rows, field) {
	return rows.reduce((total, row) => total + Number(row[field]), 0);
}

/**
 * @param {string} group
 * @param {number} dead
 * @param {Row[]} topics
 * @param {() => void} refresh
 */
function notices(group, dead, topics, refresh) {
	const stuck = topics.find(row => stateOf(row).label === "stuck");

	return [
		stuck && h("div", { class: "notice bad", "data-key": "stuck" }, h("div", {},
			h("strong", {}, `No member is reading ${stuck.topic}`),
			h("p", {}, `Its oldest message has waited ${duration(stuck.lag_seconds)}. Start a worker, as with `,
				h("code", {}, `mq-work -g ${shellWord(group)} -f ${shellWord(stuck.topic)} -- COMMAND`)))),
		dead > 0 && h("div", { class: "notice warn", "data-key": "dead" },
			h("div", {}, h("strong", {}, plural(dead, "dead letter")),
				h("p", {}, "Their last attempts failed. ", link("See why.", ["dead", group]))),
			button("Redrive…", () => confirmRedrive(group, dead, refresh))),
	];
}

/**
 * @param {Page} page
 * @param {string} group
 */
export function groupPage(page, group) {
	/** @type {(cursor: number, row: Row) => import("./dom.js").Child} */
	const cursorLink = (cursor, { topic, queue, lag }) => lag ?
		link(digits(cursor), ["topics", topic, "messages"], { from: "offset", at: cursor, queue }) :
		digits(cursor);

	const details = page.region(signal => listing(["groups", group], {}, { signal }), reply => {
		const topics = byTopic(reply.rows), dead = reply.rows[0]?.dead ?? 0;

		return [
			incompleteness(reply),
			notices(group, dead, topics, details.refresh),
			tiles([
				["Lag", count(sum(topics, "lag"))],
				["Behind", duration(topics.reduce((most, row) => Math.max(most, row.lag_seconds), 0))],
				["Leases", count(sum(topics, "leases"))],
				["Retries", count(sum(topics, "retries"))],
				["Dead letters", count(dead)],
			]),
			section("Topics", longTable(page, details.redraw, [
				{ title: "Topic", field: "topic", show: topicLink, kind: "name" },
				{ title: "State", show: stateBadge },
				numeric("Members", "members"),
				numeric("Lag", "lag"),
				numeric("Behind", "lag_seconds", duration),
				{ title: "Cursors", kind: "end", show: row =>
					button("Seek…", () => confirmSeek(group, row.topic, row.queues, details.refresh)) },
			], topics, row => row.topic)),
			section("Queues", longTable(page, details.redraw, [
				{ title: "Topic", field: "topic", kind: "name" },
				numeric("Queue", "queue", digits),
				{ title: "Held", field: "held", show: held => held ? "by a member" : "no" },
				numeric("Cursor", "cursor", cursorLink),
				numeric("End", "end", digits),
				numeric("Lag", "lag"),
				numeric("Behind", "lag_seconds", duration),
				numeric("Leases", "leases"),
				numeric("Retries", "retries"),
			], reply.rows, row => `${row.topic} ${row.queue}`, { prefix: "queue-" })),
		];
	});

	return [page.heading(group, link("Groups", ["groups"])), details.node];
}
