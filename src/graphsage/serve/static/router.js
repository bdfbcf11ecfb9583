// The current view is in the URL's fragment, as "#/view?name=value", so Back, reload and bookmarks work.

/** Return the fragment of `view`. Nullish `parameters` are omitted. */
export function buildHash(view, parameters = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
  return query ? `#/${view}?${query}` : `#/${view}`;
}

export function parseHash() {
  const [, view, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { view, parameters: Object.fromEntries(new URLSearchParams(query)) };
}

/** Show `hash`. If it is the current one, the view is loaded again. */
export function navigateTo(hash) {
  if (location.hash === hash) dispatchEvent(new Event("hashchange"));
  else location.hash = hash;
}
