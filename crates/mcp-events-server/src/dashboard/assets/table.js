// A paged table that keeps itself up to date, and holds still while someone reads it.

import { Away } from "./api.js";
import { hasSelection, html, setText } from "./dom.js";
import { message } from "./format.js";
import { asList, current, listIn, setQuery } from "./route.js";
import { repeat } from "./timer.js";

/** @import { Page } from "./api.js" */
/** @import { Child } from "./dom.js" */

/**
 * @template T
 * @typedef {object} Options
 * @property {string} title
 * @property {Record<string, (item: T) => Child>} columns By heading. The first opens the row, if it has details.
 * @property {(item: T) => string} key
 * @property {(after: string | null) => Promise<Page<T>>} load
 * @property {() => Node} empty
 * @property {(item: T) => Node} [details]
 * @property {() => boolean} [isCostly] True while it should load only when asked to.
 * @property {boolean} [followsHeldRows] Whether a row that changes is redrawn even while the table is held.
 * @property {boolean} [isTheAnswer] Whether the reader came for its rows, and so is taken to them when they have loaded.
 * @property {AbortSignal} signal
 */

const REFRESH_MS = 1000;
/** How much of the table must be on the screen for a reader to see that it is there. */
const GLIMPSE_PX = 200;

/** @template T */
export class LiveTable {
  #options;
  /** The cursor of each page up to the one shown, less the first. @type {string[]} */
  #cursors = listIn("pages");
  /** @type {string | null} */
  #next = null;
  /** Each row shown, with the JSON that it was made from. @type {Map<Element, string>} */
  #rows = new Map();
  /** The keys of the open rows. @type {Set<string>} */
  #open = new Set(listIn("open"));
  /** @type {T[]} */
  #items = [];
  #hasLoaded = false;
  /** Counts the user's requests, so that an answer to an earlier one is dropped. */
  #turn = 0;
  #isPaused = false;

  #table;
  #error = html("p", { class: "error", role: "alert" });
  #empty = html("div");
  #state = html("span", { class: "state" }, "Loading");
  #pause = html("button", { type: "button", class: "quiet", onclick: () => this.#togglePause() }, "Pause");
  #previousPage = html("button", { type: "button", onclick: () => this.#turnBack() }, "Previous");
  #nextPage = html("button", { type: "button", onclick: () => this.#turnOn() }, "Next");
  #pageNumber = html("span");
  #pager = html("nav", { class: "pager", "aria-label": "Paging", hidden: true });

  /** @param {Options<T>} options */
  constructor(options) {
    this.#options = options;
    const headings = Object.keys(options.columns).map((name) => html("th", { scope: "col", "data-label": name }, name));
    const head = html("thead", {}, html("tr", {}, ...headings));
    this.#table = html("table", { "aria-label": options.title, tabindex: -1, hidden: true }, head);
    this.#pager.append(this.#pageNumber, this.#previousPage, this.#nextPage);
    const refresh = html("button", { type: "button", class: "quiet", onclick: () => this.refresh() }, "Refresh");
    const header = html("header", {}, html("h2", {}, options.title), this.#state, this.#pause, refresh);
    this.element = html("section", { class: "card list" }, header, this.#error, this.#table, this.#empty, this.#pager);
    repeat(REFRESH_MS, options.signal, async () => {
      const rests = this.#hasLoaded && (this.#isPaused || document.hidden || options.isCostly?.());
      if (!rests) await this.#load(false);
    });
  }

  /** Shows the latest rows, even while the table is held or paused. */
  refresh() {
    this.#turn++;
    return this.#load(true);
  }

  /** Starts again from the first page, for new filters. */
  restart() {
    this.#cursors = [];
    this.#open.clear();
    this.#draw([]);
    this.#empty.replaceChildren();
    this.#pager.hidden = true;
    return this.refresh();
  }

  /** Scrolls to the first rows, unless they are in view. */
  reveal() {
    const { top } = this.element.getBoundingClientRect();
    if (top < 0 || top > innerHeight - GLIMPSE_PX) this.element.scrollIntoView();
  }

  #togglePause() {
    this.#isPaused = !this.#isPaused;
    setText(this.#pause, this.#isPaused ? "Resume" : "Pause");
    this.refresh();
  }

  #turnOn() {
    if (!this.#next) return;
    this.#cursors.push(this.#next);
    this.#next = null;
    this.#turned();
  }

  #turnBack() {
    if (this.#cursors.pop()) this.#turned();
  }

  async #turned() {
    this.#open.clear();
    this.#keepPlace();
    await this.refresh();
    this.reveal();
  }

  #keepPlace() {
    setQuery({ ...current().query, pages: asList(this.#cursors), open: asList(this.#open) });
  }

  /** @param {boolean} isAskedFor */
  async #load(isAskedFor) {
    const turn = this.#turn;
    try {
      const page = await this.#options.load(this.#cursors.at(-1) ?? null);
      if (turn !== this.#turn) return;
      setText(this.#error, "");
      if (isAskedFor || !this.#isBeingRead()) this.#show(page);
      else this.#hold(page.items);
      if (this.#options.isTheAnswer && !this.#hasLoaded) this.reveal();
      this.#hasLoaded = true;
    } catch (error) {
      if (turn !== this.#turn) return;
      this.#setState("Not updating", "bad");
      // The frame already says that the server is away.
      setText(this.#error, error instanceof Away ? "" : message(error));
    }
  }

  /** @param {T[]} latest */
  #hold(latest) {
    const { key, followsHeldRows } = this.#options;
    if (followsHeldRows) this.#draw(this.#items.map((item) => latest.find((it) => key(it) === key(item)) ?? item));
    if (this.#differs(latest)) this.#setState("Held while you read", "warn");
  }

  #isBeingRead() {
    const isInUse = this.#table.querySelector(":focus-visible, [aria-expanded=true]");
    return Boolean(isInUse || document.querySelector("dialog[open]")) || hasSelection(this.#table);
  }

  /** @param {T[]} items */
  #differs(items) {
    return items.map((item) => JSON.stringify(item)).join() !== [...this.#rows.values()].join();
  }

  /** @param {string} text @param {string} tone */
  #setState(text, tone) {
    setText(this.#state, text);
    this.#state.className = `state ${tone}`;
  }

  /** @param {Page<T>} page */
  #show({ items, next }) {
    this.#next = next;
    this.#draw(items);
    const advice = items.length ? new Text() : this.#options.empty();
    if (advice.textContent !== this.#empty.textContent) this.#empty.replaceChildren(advice);
    if (this.#isPaused) this.#setState("Paused", "");
    else if (this.#options.isCostly?.()) this.#setState("Searched once", "");
    else this.#setState("Live", "good");
    this.#pager.hidden = !next && !this.#cursors.length;
    setText(this.#pageNumber, `Page ${this.#cursors.length + 1}`);
    // A button that is truly disabled drops the keyboard's focus.
    this.#previousPage.ariaDisabled = String(!this.#cursors.length);
    this.#nextPage.ariaDisabled = String(!next);
  }

  /** Leaves unchanged rows where they are, since moving a node loses its focus and selection. @param {T[]} items */
  #draw(items) {
    const focused = document.activeElement;
    const stale = new Map([...this.#rows].map(([row, json]) => [json, row]));
    const rows = new Map();
    for (const item of items) {
      const json = JSON.stringify(item);
      rows.set(stale.get(json) ?? this.#row(item), json);
      stale.delete(json);
    }
    for (const row of this.#rows.keys()) if (!rows.has(row)) row.remove();
    let previous = this.#table.tHead;
    for (const row of rows.keys()) {
      if (previous?.nextElementSibling !== row) previous?.after(row);
      previous = row;
    }
    this.#rows = rows;
    this.#items = items;
    this.#table.hidden = !items.length;
    if (focused && !focused.isConnected) (items.length ? this.#table : this.#pause).focus({ preventScroll: true });
  }

  /** @param {T} item */
  #row(item) {
    const { columns, details } = this.#options;
    const cells = Object.entries(columns).map(([name, cell]) => html("td", { "data-label": name }, cell(item)));
    const summary = html("tr", {}, ...cells);
    const group = html("tbody", {}, summary);
    if (!details || !cells[0]) return group;

    const key = this.#options.key(item);
    const opener = html("button", { type: "button", class: "opener" }, ...cells[0].childNodes);
    cells[0].append(opener);
    /** @param {boolean} isOpen */
    const setOpen = (isOpen) => {
      opener.ariaExpanded = String(isOpen);
      summary.nextElementSibling?.remove();
      this.#open.delete(key);
      if (!isOpen) return;
      this.#open.add(key);
      summary.after(html("tr", { class: "details" }, html("td", { colspan: cells.length }, details(item))));
    };
    setOpen(this.#open.has(key));
    summary.className = "openable";
    summary.addEventListener("click", ({ target }) => {
      const control = target instanceof Element && target.closest("a, button");
      if (control ? control !== opener : hasSelection(summary)) return;
      setOpen(opener.ariaExpanded !== "true");
      this.#keepPlace();
    });
    return group;
  }
}
