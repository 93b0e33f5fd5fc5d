// The rules for when a group, broker or replica needs attention.

import { count, duration, plural, size } from "./format.js";
import { badge, groupLink, link, warning } from "./widgets.js";

/** @typedef {import("./table.js").Row} Row */
/** @typedef {import("./widgets.js").Tone} Tone */
/** @typedef {{key: string, tone: Tone, label: string, text: import("./dom.js").Child}} Concern */

const GROUP_LATE_SECONDS = 60, REPLICA_LATE_SECONDS = 10;

/**
 * @param {Row} row of a group in a topic
 * @returns {{tone: Tone, label: string, rank: number}}
 */
export function stateOf({ lag, lag_seconds, members, leases }) {
	if (lag_seconds >= GROUP_LATE_SECONDS)
		return members || leases ? { tone: "warn", label: "behind", rank: 3 } :
			{ tone: "bad", label: "stuck", rank: 4 };
	if (lag)
		return { tone: "plain", label: members || leases ? "reading" : "waiting", rank: 1 };
	return { tone: "good", label: "caught up", rank: 0 };
}

/** @param {Row} row */
export function stateBadge(row) {
	const { tone, label } = stateOf(row);

	return badge(tone, label);
}

/**
 * @param {Row[]} rows of groups in topics, which repeat the count of dead letters
 * @returns {Row[]} one for each group that has any, the most first
 */
export function withDeadLetters(rows) {
	return [...new Map(rows.filter(row => row.dead).map(row => [row.group, row])).values()]
		.sort((a, b) => Number(b.dead) - Number(a.dead));
}

/**
 * @param {Row[]} rows of groups in topics
 * @returns {Concern[]}
 */
export function groupConcerns(rows) {
	const late = rows.filter(row => row.lag_seconds >= GROUP_LATE_SECONDS)
		.sort((a, b) => b.lag_seconds - a.lag_seconds);

	return [
		...withDeadLetters(rows).map(({ group, dead }) => ({
			key: `dead ${group}`, tone: /** @type {Tone} */ ("warn"), label: "dead letters",
			get text() {
				return [link(group, ["dead", group]), ` gave up on ${plural(dead, "message")}.`];
			},
		})),
		...late.map(row => ({
			key: `late ${row.group} ${row.topic}`, ...stateOf(row),
			get text() {
				return [groupLink(row.group), ` has ${plural(row.lag, "message")} left in ${row.topic}, `,
					`the oldest from ${duration(row.lag_seconds)} ago`,
					row.retries ? `; ${count(row.retries)} to be retried.` :
						row.members || row.leases ? "." : "; no member is running."];
			},
		})),
	];
}

/**
 * @param {Row} row of /brokers
 * @returns {[Tone, string, string] | null} its tone, its label and the words after its name
 */
function troubleOf(row) {
	if (row.type === "broker" && !row.up)
		return ["bad", "down", "has no primary that answers, so its queues cannot be used."];
	if (row.type === "node" && !row.heard)
		return ["warn", "silent", `of ${row.broker} has not been heard by a name server lately.`];
	if (row.type !== "replica")
		return null;
	if (!row.attached)
		return ["warn", "detached", `is a replica that is not copying, and lacks ${size(row.lag_bytes)}.`];
	if (row.in_sync === false || row.lag_seconds >= REPLICA_LATE_SECONDS)
		return ["warn", row.in_sync === false ? "out of sync" : "lagging",
			`is a replica that lacks ${size(row.lag_bytes)}, and is ${duration(row.lag_seconds)} behind.`];
	return null;
}

/** @param {Row} row of a replica */
export function replicaBadge(row) {
	const [tone, label] = troubleOf(row) ?? ["good", row.in_sync ? "in sync" : "attached"];

	return badge(/** @type {Tone} */ (tone), label);
}

/**
 * @param {Row[]} rows of /brokers
 * @returns {Concern[]}
 */
export function brokerConcerns(rows) {
	return rows.flatMap(row => {
		const trouble = troubleOf(row), name = row[row.type];

		return trouble ? {
			key: `${row.type} ${row.broker} ${name}`, tone: trouble[0], label: trouble[1],
			text: [link(name, ["brokers"]), ` ${trouble[2]}`],
		} : [];
	});
}

/** @param {...{incomplete?: unknown}} replies */
export function incompleteness(...replies) {
	return replies.some(reply => reply.incomplete) &&
		warning(["A broker group is down, so what it holds is missing here. ",
			link("See the brokers.", ["brokers"])]);
}
