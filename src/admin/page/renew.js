// Renews the page in place, so that scrolling, open sections and typed text stay as they are.

export {};

const PAUSE_MS = 3_000;
// The shim answers within 3 s even if its leader doesn't.
const PATIENCE_MS = 6_000;

/**
 * Makes `old` look like `fresh`, and keeps every node that it can.
 *
 * @param {Element} old
 * @param {Element} fresh
 * @returns {void}
 */
function patch(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const freshes = [...fresh.childNodes];
  for (const [place, node] of freshes.entries()) {
    // A CQ that has moved in the list takes its own nodes along, and so the focus.
    const moved = key(node) === null ? undefined : [...old.childNodes].find((one) => key(one) === key(node));
    if (moved && moved !== old.childNodes[place]) old.insertBefore(moved, old.childNodes[place] ?? null);
    const was = old.childNodes[place];
    if (!was || key(was) !== key(node)) old.insertBefore(node, was ?? null);
    else if (was instanceof Element && node instanceof Element && was.tagName === node.tagName) patch(was, node);
    else if (!was.isEqualNode(node)) was.replaceWith(node);
  }
  for (const extra of [...old.childNodes].slice(freshes.length)) extra.remove();
}

/**
 * @param {Node} node
 * @returns {string | null}
 */
function key(node) {
  return node instanceof Element ? node.getAttribute("data-key") : null;
}

/** @returns {Promise<void>} */
async function renew() {
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("made")) throw new Error("the answer is not this page");
  const focused = document.activeElement;
  patch(document.body, fresh.body);
  document.title = fresh.title;
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  await renew().catch(() => document.body.classList.add("stale"));
}
