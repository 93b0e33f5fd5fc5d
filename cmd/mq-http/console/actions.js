// Redriving and seeking a group, each confirmed in a dialog.  The console changes nothing else.

import { listing, object } from "./api.js";
import { h, update } from "./dom.js";
import { count, digits, inThisZone, plural } from "./format.js";
import { numeric, table } from "./table.js";
import { button, field, input, problem, toast } from "./widgets.js";

/** @typedef {import("./table.js").Row} Row */

const POST = { method: "POST" };
const MOVES_SHOWN = 256;

/**
 * Open a dialog.  The first control has the focus, so a stray Enter confirms nothing.
 *
 * @param {string} title
 * @param {import("./dom.js").Child} content
 * @param {string} verb
 * @param {() => Promise<string>} act makes the change, and returns a message that describes it
 * @param {() => void} after
 * @returns {HTMLButtonElement} the button that confirms
 */
function ask(title, content, verb, act, after) {
	const outcome = h("div");
	let busy = false;

	const confirm = button(verb, async () => {
		if (busy)
			return;
		busy = true;
		update(outcome, h("p", { class: "hint" }, "Working…"));
		try {
			toast(await act());
			dialog.close();
		} catch (error) {
			update(outcome, problem(error));
			if (!dialog.open)
				toast(`${verb} failed: ${error.message || "the gateway does not answer"}`);
		}
		busy = false;
		after();
	}, { class: "primary" });
	const dialog = h("dialog", { "aria-labelledby": "question" },
		h("h2", { id: "question" }, title), content, outcome,
		h("div", { class: "actions" }, button("Cancel", () => dialog.close()), confirm));

	dialog.oninput = () => update(outcome, null);
	dialog.onclose = () => dialog.remove();
	document.body.append(dialog);
	dialog.showModal();
	return confirm;
}

/**
 * @param {string} group
 * @param {number} dead
 * @param {() => void} after
 */
export function confirmRedrive(group, dead, after) {
	ask(`Redrive ${plural(dead, "dead letter")}?`,
		h("p", {}, "All the dead letters of ", h("b", {}, group), " go back to the ends of their queues, ",
			"and their attempts are counted afresh. No other group sees them again."),
		"Redrive", async () => {
			const { redriven } = await object(["groups", group, "redrive"], {}, POST);

			return `Redrove ${plural(redriven, "dead letter")} of ${group}.`;
		}, after);
}

/** @param {Row[]} moves */
function preview(moves) {
	/** @param {number} sign */
	const distance = sign => moves.reduce((total, move) => move.old === null ? total :
		total + Math.max(0, sign * Number(BigInt(move.new) - BigInt(move.old))), 0);
	const back = distance(-1), forward = distance(1);

	return [
		table([
			{ title: "Queue", field: "queue" },
			numeric("Cursor now", "old", digits),
			numeric("New cursor", "new", digits),
			numeric("New lag", "lag"),
		], moves.slice(0, MOVES_SHOWN), move => String(move.queue)),
		h("p", { class: "hint" },
			moves.length > MOVES_SHOWN && `These are the first of ${count(moves.length)} queues. `,
			// Offsets have gaps, so the distance is only a bound.
			back > 0 && h("b", {}, `Up to ${plural(back, "message")} will be read again. `),
			forward > 0 && h("b", {}, `Up to ${plural(forward, "message")} will be skipped. `),
			"Nothing has moved yet."),
	];
}

/**
 * @param {string} group
 * @param {string} topic
 * @param {number} queues
 * @param {() => void} after
 */
export function confirmSeek(group, topic, queues, after) {
	const to = input("to", "", { required: true, list: "positions", placeholder: "20m ago" });
	const queue = input("queue", "", { type: "number", min: 0, max: queues - 1, placeholder: "all" });
	const moves = h("div", { "aria-live": "polite" });
	const form = h("form", { class: "controls" },
		field("Position", to), queues > 1 && field("Queue", queue), h("button", {}, "Preview"),
		h("datalist", { id: "positions" }, ["earliest", "latest"].map(value => h("option", { value }))));
	/** @type {import("./links.js").Query | null} the seek being previewed; no other can be confirmed */
	let chosen = null;

	const confirm = ask(`Seek ${group} in ${topic}`, [
		h("p", {}, "Move the group to ", h("code", {}, "earliest"), ", ", h("code", {}, "latest"),
			", an offset, or a time such as ", h("code", {}, "20m ago"), ". Its members must be stopped first."),
		form, moves,
	], "Seek", async () => {
		const { rows } = await listing(["groups", group, "seek"], { ...chosen }, POST);

		return `Moved ${plural(rows.length, "cursor")} of ${group} in ${topic}.`;
	}, after);

	confirm.disabled = true;
	form.oninput = () => {
		chosen = null;
		confirm.disabled = true;
		update(moves, null);
	};
	form.onsubmit = async event => {
		const query = chosen = { topic, to: inThisZone(to.value), queue: queue.value };

		event.preventDefault();
		const [outcome] = await Promise.allSettled([
			listing(["groups", group, "seek"], { ...query, "dry-run": "yes" }, POST)]);

		if (chosen !== query)
			return;
		confirm.disabled = outcome.status === "rejected";
		update(moves, outcome.status === "rejected" ? problem(outcome.reason) : preview(outcome.value.rows));
	};
}
