// Making and updating elements.  A string only ever becomes a text node or an
// attribute's value, so nothing that users wrote is parsed as markup.

/** @typedef {Node | string | number | false | null | undefined | unknown[]} Child an array holds more of them */
/** @typedef {Record<string, any>} Attributes */

const HANDLERS = ["onclick", "oninput", "onchange", "onsubmit"];

/**
 * @param {Child} child
 * @returns {Node[]}
 */
function nodesOf(child) {
	if (Array.isArray(child))
		return child.flatMap(nodesOf);
	if (child === false || child === null || child === undefined)
		return [];
	return [child instanceof Node ? child : new Text(String(child))];
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
	for (const [name, value] of Object.entries(attributes)) {
		if (name.startsWith("on"))
			element[name] = value;
		else if (value !== false && value !== null && value !== undefined)
			element.setAttribute(name, value === true ? "" : value);
	}
	for (const node of nodesOf(children))
		element.append(node);
	return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function h(tag, attributes = {}, ...children) {
	return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {...Child} children
 */
export function svg(tag, attributes = {}, ...children) {
	return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Node} node */
function keyOf(node) {
	return node instanceof Element ? node.getAttribute("data-key") : null;
}

/**
 * @param {any} old
 * @param {any} fresh a node of the same kind
 */
function copy(old, fresh) {
	if (old instanceof Text) {
		if (old.data !== fresh.data)
			old.data = fresh.data;
		return;
	}
	for (const name of old.getAttributeNames())
		if (!fresh.hasAttribute(name))
			old.removeAttribute(name);
	for (const { name, value } of fresh.attributes)
		if (old.getAttribute(name) !== value)
			old.setAttribute(name, value);
	for (const name of HANDLERS)
		old[name] = fresh[name];
	merge(old, [...fresh.childNodes]);
}

/**
 * @param {Element} parent
 * @param {Node[]} wanted
 */
function merge(parent, wanted) {
	const spare = Map.groupBy(parent.childNodes, node => `${node.nodeName} ${keyOf(node)}`);
	const kept = wanted.map(fresh => {
		const old = spare.get(`${fresh.nodeName} ${keyOf(fresh)}`)?.shift();

		if (old)
			copy(old, fresh);
		return old ?? fresh;
	});

	for (const node of [...spare.values()].flat())
		node.remove();
	let next = parent.firstChild;
	for (const node of kept) {
		if (node === next)
			next = node.nextSibling;
		else
			parent.insertBefore(node, next);
	}
}

/**
 * Give the parent these children, reusing the old ones so that the focus and a
 * selection survive.  A child with a data-key is matched by key, not by position.
 *
 * @param {HTMLElement} parent
 * @param {Child} children
 */
export function update(parent, children) {
	const focused = /** @type {HTMLElement} */ (document.activeElement);
	const within = parent.contains(focused);

	merge(parent, nodesOf(children));
	if (!within || document.activeElement === focused)
		return;
	parent.tabIndex = -1;
	(focused.isConnected ? focused : parent).focus({ preventScroll: true });
}
