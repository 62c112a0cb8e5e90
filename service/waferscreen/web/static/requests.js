// Requests to the service, which fail with a message that a person can act on.

export async function get(path, query = {}) {
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, {headers: {Accept: "application/json"}}).catch(() => {
    throw new Error("The service cannot be reached. Check the network, then try again.");
  });
  // No reload, which would lose whatever has been typed on the page.
  if (reply.status === 401) throw new Error("Your sign-in has ended. Reload the page to sign in again.");
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The service is not answering properly (status ${reply.status}). Try again.`);
}

export const getJson = async (path, query) => (await get(path, query)).json();

/** Fills the input's list of suggestions when it is first used. Without them, typing still works. */
export function suggest(input, loadNames) {
  input.addEventListener("focus", async () => {
    const names = await loadNames().catch(() => []);
    input.list.replaceChildren(...names.map(value => Object.assign(document.createElement("option"), {value})));
  }, {once: true});
}
