// The console's entry point: the layout around the pages, and routing from URL to page.

import { brokersPage } from "./brokers.js";
import { deadGroupsPage, deadLettersPage } from "./dead.js";
import { h, update } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { go, here, href } from "./links.js";
import { messagePage } from "./message.js";
import { messagesPage } from "./messages.js";
import { overviewPage } from "./overview.js";
import { Page } from "./page.js";
import { sampler, startSampling } from "./samples.js";
import { searchPage } from "./search.js";
import { tailPage } from "./tail.js";
import { startTheme } from "./theme.js";
import { topicPage, topicsPage } from "./topics.js";
import { empty, link } from "./widgets.js";

/** @type {Map<string, (page: Page, name: string) => import("./dom.js").Child>} */
const VIEWS = new Map([
	["", overviewPage],
	["topics", topicsPage],
	["topics/*", topicPage],
	["topics/*/messages", messagesPage],
	["topics/*/tail", tailPage],
	["groups", groupsPage],
	["groups/*", groupPage],
	["dead", deadGroupsPage],
	["dead/*", deadLettersPage],
	["messages/*", messagePage],
	["search", searchPage],
	["brokers", brokersPage],
]);

/** @type {(selector: string) => HTMLElement} */
const find = selector => document.querySelector(selector);
const main = find("main");
const searchBox = /** @type {HTMLInputElement} */ (find("#search input"));

/** @type {Page | null} */
let current = null;

/** @param {Page} page */
function missingPage(page) {
	return [page.heading("No such page"),
		empty("The console has nothing at this address", link("Go to the overview.", []))];
}

function open() {
	const place = here(), previous = current;
	const view = place && VIEWS.get(place.parts.map((part, i) => i === 1 ? "*" : part).join("/"));
	const control = main.contains(document.activeElement) && document.activeElement.getAttribute("name");

	previous?.leave();
	document.querySelector("dialog")?.close();
	current = new Page(place ?? { parts: [], query: {} });
	const { parts } = current.place;

	main.replaceChildren(h("div", {}, (view ?? missingPage)(current, parts[1])));
	for (const a of document.querySelectorAll("header nav a"))
		a.ariaCurrent = view && a.getAttribute("href") === href(parts.slice(0, 1)) ? "page" : null;
	searchBox.value = view === searchPage ? current.query.q ?? "" : "";
	if (!previous)
		return;
	// Submitting a form rebuilds the page, so restore the focus to the form.
	((control && find(`main [name="${control}"]`)) || main).focus({ preventScroll: true });
	scrollTo(0, 0);
}

function showConnection() {
	const { status } = sampler;

	update(find("footer"), status && [
		status.store, status.user && ` · logged in as ${status.user}`,
		` · times are in ${Intl.DateTimeFormat().resolvedOptions().timeZone}`,
	]);
}

/** @param {KeyboardEvent} event */
function shortcut(event) {
	if (event.key !== "/" || event.ctrlKey || event.metaKey || event.target instanceof HTMLInputElement)
		return;
	event.preventDefault();
	searchBox.focus();
	searchBox.select();
}

find("#skip").onclick = () => main.focus();
find("#search").onsubmit = event => {
	event.preventDefault();
	go(href(["search"], { q: searchBox.value }));
};
addEventListener("keydown", shortcut);
addEventListener("hashchange", open);
sampler.addEventListener("sample", showConnection);
startTheme(find("#theme"));
startSampling();
open();
