// Repeats work for as long as a page is shown.

/**
 * Runs `work` now, and again `ms` after each run ends, so that requests never pile up on a slow server.
 * @param {number} ms @param {AbortSignal} signal @param {() => Promise<unknown>} work
 */
export async function repeat(ms, signal, work) {
  while (!signal.aborted) {
    await work();
    await new Promise((resolve) => setTimeout(resolve, ms));
  }
}
