// A text input that suggests stored nodes, as an ARIA combobox.
import { callRoute } from "./api.js";
import { createElement, createField } from "./dom.js";
import { createNodeLabel, getRow } from "./nodes.js";

const SUGGESTION_COUNT = 8;
const DEBOUNCE_MILLISECONDS = 150;
const INDEX_STEPS = { ArrowDown: 1, ArrowUp: -1 };

let pickerCount = 0;

export class NodePicker {
  #input;
  #listbox;
  #type;
  #onPick;
  #suggestions = [];
  #activeIndex = -1;
  #pickedNode = null;
  #debounceTimer;
  #queryNumber = 0;

  /** `type` restricts the suggestions to one node type. `onPick` is called with a chosen suggestion. */
  constructor({ label, type, isLabelVisible = true, onPick = () => {} }) {
    this.#type = type || undefined;
    this.#onPick = onPick;
    this.#listbox = createElement("ul", {
      id: `suggestions-${++pickerCount}`,
      role: "listbox",
      hidden: true,
      onmousedown: (event) => event.preventDefault(), // The input keeps the focus until the click.
    });
    this.#input = createElement("input", {
      role: "combobox",
      placeholder: "Search by id or title",
      autocomplete: "off",
      autocapitalize: "off",
      spellcheck: "false",
      "aria-label": label,
      "aria-autocomplete": "list",
      "aria-controls": this.#listbox.id,
      "aria-expanded": "false",
      oninput: () => this.#scheduleSearch(),
      onkeydown: (event) => this.#handleKey(event),
      onblur: () => this.closeSuggestions(),
    });
    const control = isLabelVisible ? createField(label, this.#input) : this.#input;
    this.element = createElement("div", { class: "picker" }, control, this.#listbox);
  }

  get text() {
    return this.#input.value.trim();
  }

  setNode(node) {
    this.#pickedNode = node;
    this.#input.value = node?.id ?? "";
  }

  /** Return the row of the chosen node, or of the one whose id was typed. Throw if there is no such node. */
  resolveNode(graph) {
    return getRow(this.#pickedNode ?? { id: this.text, type: this.#type, graph });
  }

  closeSuggestions() {
    clearTimeout(this.#debounceTimer);
    this.#queryNumber += 1;
    this.#showSuggestions([], "");
  }

  #scheduleSearch() {
    this.#pickedNode = null;
    this.closeSuggestions();
    if (this.text) this.#debounceTimer = setTimeout(() => this.#search(), DEBOUNCE_MILLISECONDS);
  }

  async #search() {
    const queryNumber = this.#queryNumber;
    let suggestions = [];
    let note = "";
    this.#showSuggestions([], "Searching…");
    try {
      const page = await callRoute("search", { query: this.text, type: this.#type, top: SUGGESTION_COUNT });
      suggestions = page.results;
      if (page.total === 0) note = "No matches";
      if (page.total > suggestions.length) note = `${suggestions.length} of ${page.total.toLocaleString("en")} matches`;
    } catch (error) {
      note = error.message;
    }
    if (queryNumber === this.#queryNumber) this.#showSuggestions(suggestions, note);
  }

  #showSuggestions(suggestions, note) {
    this.#suggestions = suggestions;
    const options = suggestions.map((node, index) => {
      const attributes = { id: `${this.#listbox.id}-${index}`, role: "option", onclick: () => this.#pick(node) };
      return createElement("li", attributes, createNodeLabel(node));
    });
    if (note) options.push(createElement("li", { class: "muted", role: "status" }, note));
    this.#listbox.replaceChildren(...options);
    this.#listbox.hidden = options.length === 0;
    this.#input.setAttribute("aria-expanded", String(options.length > 0));
    this.#input.removeAttribute("aria-activedescendant");
    this.#activeIndex = -1;
  }

  #handleKey(event) {
    if (event.key === "Escape") {
      this.closeSuggestions();
    } else if (event.key === "Enter" && this.#activeIndex >= 0) {
      event.preventDefault();
      this.#pick(this.#suggestions[this.#activeIndex]);
    } else if (event.key === "Enter") {
      this.closeSuggestions();
    } else if (event.key in INDEX_STEPS && this.#suggestions.length > 0) {
      event.preventDefault();
      this.#activate(Math.max(0, Math.min(this.#activeIndex + INDEX_STEPS[event.key], this.#suggestions.length - 1)));
    }
  }

  #activate(index) {
    this.#listbox.children[this.#activeIndex]?.removeAttribute("aria-selected");
    this.#activeIndex = index;
    const option = this.#listbox.children[index];
    option.setAttribute("aria-selected", "true");
    option.scrollIntoView({ block: "nearest" });
    this.#input.setAttribute("aria-activedescendant", option.id);
  }

  #pick(node) {
    this.closeSuggestions();
    this.setNode(node);
    this.#onPick(node);
  }
}
