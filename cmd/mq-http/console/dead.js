// The pages that list the groups with dead letters, and one group's dead letters.

import { confirmRedrive } from "./actions.js";
import { listing, noneIfMissing } from "./api.js";
import { brief } from "./body.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { incompleteness, withDeadLetters } from "./health.js";
import { bodyColumn, loadSheet, pagedSheet, storedColumn, summary } from "./messages.js";
import { longTable, numeric, table } from "./table.js";
import { button, empty, link } from "./widgets.js";

/** @typedef {import("./page.js").Page} Page */
/** @typedef {import("./table.js").Row} Row */

const EXPLANATION = "A message becomes one when its last attempt fails, and waits here to be redriven.";

/** @param {Page} page */
export function deadGroupsPage(page) {
	const list = page.region(signal => listing(["groups"], {}, { signal }), reply => {
		const rows = withDeadLetters(reply.rows);

		return [incompleteness(reply), rows.length === 0 ? empty("No dead letters", EXPLANATION) :
			longTable(page, list.redraw, [
				{ title: "Group", field: "group", show: group => link(group, ["dead", group]), kind: "name" },
				numeric("Dead letters", "dead"),
				{ title: "Try again", kind: "end", show: row =>
					button("Redrive…", () => confirmRedrive(row.group, row.dead, list.refresh)) },
			], rows, row => row.group, { order: "-dead" })];
	});

	return [page.heading("Dead letters"), list.node];
}

/** @param {Row} message */
function letter(message) {
	/** @param {string} name */
	const header = name => message.headers?.[name] && brief(message.headers[name]);
	const topic = header("mq-origin-topic");

	return {
		...summary(message),
		origin: topic && `${topic}, queue ${header("mq-origin-queue")}, offset ${header("mq-origin-offset")}`,
		attempts: header("mq-attempts"),
		error: header("mq-error"),
	};
}

/** @param {Row[]} letters */
function letterTable(letters) {
	return table([
		{ ...storedColumn, title: "Given up" },
		{ title: "Origin", field: "origin" },
		numeric("Attempts", "attempts", String),
		{ title: "Last error", field: "error", kind: "name" },
		...letters.some(row => row.key) ? [{ title: "Key", field: "key", kind: "short" }] : [],
		bodyColumn,
	], letters, row => row.id);
}

/**
 * @param {Page} page
 * @param {string} group
 */
export function deadLettersPage(page, group) {
	const list = page.region(signal => Promise.all([
		listing(["groups", group], {}, { signal }),
		loadSheet(`${group}.dead`, page.query, signal).catch(noneIfMissing),
	]), ([queues, sheet]) => {
		const dead = queues.rows[0]?.dead ?? 0;

		if (dead === 0 && sheet.rows.length === 0)
			return [incompleteness(queues, sheet), empty("No dead letters", EXPLANATION)];
		return [
			h("div", { class: "notice warn", "data-key": "dead" },
				h("div", {}, h("strong", {}, plural(dead, "dead letter")),
					h("p", {}, "Once the fault is mended, redrive them for the group to try again.")),
				button("Redrive…", () => confirmRedrive(group, dead, list.refresh), { class: "primary" })),
			pagedSheet(page, sheet, letterTable(sheet.rows.map(letter))),
		];
	}, { once: true });

	return [
		page.heading(`Dead letters of ${group}`, [link("Groups", ["groups"]), " / ", link(group, ["groups", group])]),
		list.node,
	];
}
