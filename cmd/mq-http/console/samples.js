// Polling the gateway's /status.  This runs on every page, so that the graphs have a history.

import { object } from "./api.js";
import { repeat } from "./page.js";

/** @typedef {import("./table.js").Row} Row */

const KEPT_MS = 5 * 60000;

/** @type {import("./chart.js").Point[]} */
export const points = [];

/** Sends "sample" after each attempt. */
export const sampler = Object.assign(new EventTarget(), {
	/** @type {Row | null} the latest sample */
	status: null,
	/** @type {Error | null} */
	error: null,
});

/** @type {Row | null} the previous sample; null after a gap */
let previous = null;

/**
 * The time within which a share of the requests were answered.
 *
 * @param {number[]} buckets counts, of which the last has no limit
 * @param {number[]} limits
 * @param {number} share
 */
export function quantile(buckets, limits, share) {
	let left = share * buckets.reduce((sum, n) => sum + n, 0);

	if (left <= 0 || buckets.some(n => n < 0))
		return null;
	for (const [i, limit] of limits.entries()) {
		const floor = limits[i - 1] ?? 0;

		if (left <= buckets[i])
			return floor + (limit - floor) * left / buckets[i];
		left -= buckets[i];
	}
	return limits[limits.length - 1];
}

/**
 * @param {Row} status
 * @param {"requests" | "gateway"} source
 * @param {number} share
 */
function recentQuantile(status, source, share) {
	/** @type {(of: Row, i: number) => number} */
	const total = (of, i) => of[source].reduce((sum, kind) => sum + Number(kind.buckets[i]), 0);
	const limits = status.bucket_seconds;

	return previous && quantile(
		Array.from({ length: limits.length + 1 }, (_, i) => total(status, i) - total(previous, i)),
		limits, share);
}

/** @param {Row} status */
function recentRate(status) {
	// A broker group that comes or goes changes the total by everything that it ever stored.
	if (!previous || status.incomplete !== previous.incomplete)
		return null;
	const added = Number(BigInt(status.appended) - BigInt(previous.appended));

	return added < 0 ? null : added * 1000 / (Date.parse(status.time) - Date.parse(previous.time));
}

/** @param {Row | null} status null for a gap */
function record(status) {
	const time = Date.now();

	// The gateway caches the totals of a large store, so a sample may be a repeat.
	if (status?.time === previous?.time)
		return;
	points.push({
		time,
		rate: status && recentRate(status),
		lag: status && Number(status.lag),
		storeMedian: status && recentQuantile(status, "requests", 0.5),
		storeP99: status && recentQuantile(status, "requests", 0.99),
		gatewayMedian: status && recentQuantile(status, "gateway", 0.5),
		gatewayP99: status && recentQuantile(status, "gateway", 0.99),
	});
	while (points[0].time < time - KEPT_MS)
		points.shift();
	previous = status;
}

export function startSampling() {
	document.addEventListener("visibilitychange", () => record(null));
	repeat(async () => {
		try {
			sampler.status = await object(["status"]);
			sampler.error = null;
		} catch (error) {
			sampler.error = error;
		}
		record(sampler.error ? null : sampler.status);
		sampler.dispatchEvent(new Event("sample"));
	});
}
