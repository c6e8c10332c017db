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
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  for (const extra of olds.slice(freshes.length)) extra.remove();
  for (const [place, node] of freshes.entries()) {
    const was = olds[place];
    if (!was) old.append(node);
    else if (was instanceof Element && node instanceof Element && was.tagName === node.tagName) patch(was, node);
    else if (!was.isEqualNode(node)) was.replaceWith(node);
  }
}

/** @returns {Promise<void>} */
async function renew() {
  const address = location.origin + location.pathname + location.search;
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!fresh.getElementById("made")) throw new Error("the answer is not this page");
  patch(document.body, fresh.body);
}

for (;;) {
  await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
  await renew().catch(() => document.body.classList.add("stale"));
}
