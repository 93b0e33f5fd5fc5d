// The light or dark theme.  It follows the system's, unless the user chose one in this browser.

const STORAGE_KEY = "mq-theme";
const darkSystem = matchMedia("(prefers-color-scheme: dark)");

/**
 * @param {(storage: Storage) => any} use
 * @returns {string | null} null too if the browser forbids storage
 */
function stored(use) {
	try {
		return use(localStorage) ?? null;
	} catch {
		return null;
	}
}

/** @param {HTMLElement} toggle */
export function startTheme(toggle) {
	let chosen = stored(storage => storage.getItem(STORAGE_KEY));
	const system = () => darkSystem.matches ? "dark" : "light";
	const other = () => (chosen ?? system()) === "dark" ? "light" : "dark";
	const apply = () => {
		document.documentElement.dataset.theme = chosen ?? system();
		toggle.textContent = other() === "dark" ? "Dark" : "Light";
		toggle.ariaLabel = `Use the ${other()} theme`;
	};

	toggle.onclick = () => {
		chosen = other() === system() ? null : other();
		stored(storage => chosen ? storage.setItem(STORAGE_KEY, chosen) : storage.removeItem(STORAGE_KEY));
		apply();
	};
	darkSystem.onchange = apply;
	apply();
}
