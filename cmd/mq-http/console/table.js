// Tables.  A long one is sorted and paged here, so only a page of it is ever drawn.

import { h } from "./dom.js";
import { count } from "./format.js";
import { remember } from "./links.js";
import { button } from "./widgets.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {Record<string, any>} Row */
/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} [field] what it shows and sorts by; an absent value is a dash
 * @property {(value: any, row: Row) => Child} [show]
 * @property {string} [kind] the class of its cells, such as "number"
 */

const PAGE_ROWS = 100;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @param {string} title
 * @param {string} field
 * @param {Column["show"]} show
 * @returns {Column}
 */
export function numeric(title, field, show = count) {
	return { title, field, show, kind: "number" };
}

/**
 * @param {Column} column
 * @param {Row} row
 */
function cell({ field, show = String, kind }, row) {
	const value = field ? row[field] ?? null : row;

	return h("td", { class: [kind, !value && "nothing"].filter(Boolean).join(" ") || null },
		value === null ? "–" : show(value, row));
}

/**
 * @param {Column[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} key identifies a row
 * @param {(column: Column) => Child} header
 */
export function table(columns, rows, key,
	header = column => h("th", { scope: "col", class: column.kind }, column.title)) {
	return h("div", { class: "table" }, h("table", {},
		h("thead", {}, h("tr", {}, columns.map(header))),
		h("tbody", {}, rows.map(row =>
			h("tr", { "data-key": key(row) }, columns.map(column => cell(column, row)))))));
}

/**
 * @param {Row[]} rows
 * @param {string} order a field, after "-" if descending
 */
function sorted(rows, order) {
	const field = order.replace(/^-/, ""), sign = field === order ? 1 : -1;

	return rows.toSorted(({ [field]: a }, { [field]: b }) => sign *
		(typeof a === "string" || typeof b === "string" ? collator.compare(a ?? "", b ?? "") :
			Number(a > b) - Number(a < b)));
}

/**
 * A table whose order and page are kept in the address.
 *
 * @param {import("./page.js").Page} page
 * @param {() => void} redraw
 * @param {Column[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {{order?: string, prefix?: string}} options the prefix distinguishes tables on the same page
 */
export function longTable(page, redraw, columns, rows, key, { order = "", prefix = "" } = {}) {
	const pages = Math.ceil(rows.length / PAGE_ROWS);
	const number = Math.max(1, Math.min(parseInt(page.query[`${prefix}page`]) || 1, pages));
	const first = (number - 1) * PAGE_ROWS;

	order = page.query[`${prefix}sort`] || order;
	const shown = (order ? sorted(rows, order) : rows).slice(first, first + PAGE_ROWS);

	/** @type {(name: string, value: string) => void} */
	const choose = (name, value) => {
		remember(page.place, { [`${prefix}page`]: "", [prefix + name]: value });
		redraw();
	};
	/** @param {Column} column */
	const header = ({ title, field, kind }) => {
		const direction = order === field ? "ascending" : order === `-${field}` ? "descending" : null;
		const descend = direction ? direction === "ascending" : kind === "number";

		return h("th", { scope: "col", class: kind, "aria-sort": direction },
			field ? button(title, () => choose("sort", descend ? `-${field}` : field)) : title);
	};
	// The disabled attribute is avoided because it would make the button lose the focus.
	/** @type {(label: string, to: number) => Child} */
	const turn = (label, to) => to >= 1 && to <= pages ?
		button(label, () => choose("page", String(to))) :
		button(label, () => {}, { "aria-disabled": "true" });

	return [
		table(columns, shown, key, header),
		pages > 1 && h("div", { class: "pager" },
			h("span", {}, `${count(first + 1)}–${count(first + shown.length)} of ${count(rows.length)}`),
			turn("Previous", number - 1), turn("Next", number + 1)),
	];
}
