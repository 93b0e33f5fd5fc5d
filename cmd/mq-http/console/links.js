// URLs.  The console's pages are fragments and the gateway's URLs are relative,
// so both work under any path prefix that a proxy adds.

/** @typedef {Record<string, string | number | bigint | null | undefined>} Query */
/** @typedef {{parts: string[], query: Record<string, string>}} Place */

/**
 * @param {string[]} parts
 * @param {Query} query whose empty values are left out
 */
export function path(parts, query = {}) {
	const pairs = Object.entries(query)
		.filter(([, value]) => (value ?? "") !== "")
		.map(([name, value]) => `${encodeURIComponent(name)}=${encodeURIComponent(String(value))}`);

	return parts.map(encodeURIComponent).join("/") + (pairs.length > 0 ? `?${pairs.join("&")}` : "");
}

/**
 * @param {string[]} parts
 * @param {Query} query
 */
export function href(parts, query = {}) {
	return `#/${path(parts, query)}`;
}

/** @returns {Place | null} null if the address is malformed */
export function here() {
	const [, route, search] = /** @type {string[]} */ (location.hash.match(/^#?\/?([^?]*)\??(.*)$/));

	try {
		const parts = route.split("/").filter(Boolean).map(decodeURIComponent);

		// No name starts with a dot, and ".." would lead a request elsewhere.
		if (parts.some(part => part.startsWith(".")))
			return null;
		return { parts, query: Object.fromEntries(new URLSearchParams(search)) };
	} catch {
		return null;
	}
}

/**
 * Record a choice in the URL, so that it can be bookmarked, without reloading the page.
 *
 * @param {Place} place
 * @param {Record<string, string>} changes
 */
export function remember(place, changes) {
	Object.assign(place.query, changes);
	history.replaceState(null, "", href(place.parts, place.query));
}

/**
 * Open an address, even if it is the current one.
 *
 * @param {string} address
 */
export function go(address) {
	if (new URL(address, location.href).href === location.href)
		dispatchEvent(new HashChangeEvent("hashchange"));
	else
		location.hash = address;
}
