// The page that lists topics, and the page for one topic.

import { listing, object } from "./api.js";
import { h } from "./dom.js";
import { count, digits, rate, shellWord, size } from "./format.js";
import { groupTable } from "./groups.js";
import { incompleteness } from "./health.js";
import { href } from "./links.js";
import { longTable, numeric, table } from "./table.js";
import { empty, filterBox, link, matcher, section, tiles, time, topicLink } from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./table.js").Row} Row */

/** @param {Page} page */
export function topicsPage(page) {
	/** @param {Row[]} all */
	const topics = all => {
		const matches = matcher(page.query.q), rows = all.filter(row => matches(row.topic));

		if (all.length === 0)
			return empty("No topics yet", "A topic is made by its first message.",
				"echo hello | mq-append greetings");
		if (rows.length === 0)
			return empty("No topic matches", `None of the ${count(all.length)} names has that text.`);
		return longTable(page, list.redraw, [
			{ title: "Topic", field: "topic", show: topicLink, kind: "name" },
			numeric("Queues", "queues"),
			numeric("Messages", "messages"),
			numeric("Size", "bytes", size),
			numeric("Rate", "rate", rate),
			numeric("Delayed", "delayed"),
			numeric("Newest", "newest", time),
		], rows, row => row.topic, { order: "topic" });
	};
	const list = page.region(signal => listing(["topics"], { figures: "yes" }, { signal }),
		reply => [incompleteness(reply), topics(reply.rows)]);

	return [page.heading("Topics", null, filterBox(page, "Filter by name", list.redraw)), list.node];
}

/**
 * The top of each of a topic's pages.
 *
 * @param {Page} page
 * @param {string} topic
 */
export function topicHeading(page, topic) {
	const tabs = [["Details"], ["Messages", "messages"], ["Live tail", "tail"]];

	return [
		page.heading(topic, link("Topics", ["topics"])),
		h("nav", { class: "tabs", "aria-label": "This topic" }, tabs.map(([label, ...part]) => h("a", {
			href: href(["topics", topic, ...part]),
			"aria-current": part[0] === page.place.parts[2] && "page",
		}, label))),
	];
}

/**
 * @param {Page} page
 * @param {() => void} redraw
 * @param {string} topic
 * @param {Row[]} rows
 */
function queueTable(page, redraw, topic, rows) {
	return longTable(page, redraw, [
		{ title: "Queue", field: "queue", show: queue => link(`Queue ${queue}`, ["topics", topic, "messages"], { queue }) },
		...rows.some(row => row.broker) ? [{ title: "Broker group", field: "broker" }] : [],
		numeric("First offset", "first", digits),
		numeric("Next offset", "next", digits),
		numeric("Messages", "messages"),
	], rows, row => String(row.queue), { prefix: "queue-" });
}

/**
 * @param {Page} page
 * @param {string} topic
 */
export function topicPage(page, topic) {
	const details = page.region(signal => Promise.all([
		object(["topics", topic], {}, { signal }),
		listing(["topics", topic, "queues"], {}, { signal }),
	]), ([about, queues]) => [
		incompleteness(queues),
		tiles([
			["Messages", count(about.messages)],
			["Size", size(about.bytes)],
			["Rate, last minute", rate(about.rate)],
			["Queues", count(about.queues)],
			["Delayed", count(about.delayed)],
		]),
		about.oldest && h("p", { class: "hint" },
			"Its messages were stored from ", time(about.oldest), " to ", time(about.newest), "."),
		section("Groups", about.groups.length > 0 ? groupTable(page, details.redraw, about.groups, "topic") :
			empty("No group reads this topic", "A group begins with its first reader.",
				`mq-tail -g GROUP -f ${shellWord(topic)}`)),
		h("div", { class: "columns" },
			section("Queues", queueTable(page, details.redraw, topic, queues.rows)),
			section("Settings", table([
				{ title: "Setting", field: "setting" },
				{ title: "Value", field: "value", kind: "name" },
				{ title: "From", field: "from", kind: "nothing" },
			], about.settings, row => row.setting))),
	]);

	return [topicHeading(page, topic), details.node];
}
