// Runs before a task's own scripts. Time passes only in `jaxrl.wait`, so the same seed and actions
// always give the same page, however long the policy takes.
(() => {
  const START = Date.UTC(2017, 0, 1), FRAME = 16, MOST_TIMERS = 10000;
  const timers = new Map();
  let now = 0, lastId = 0;

  const schedule = (repeats) => (work, delay, ...given) => {
    const wait = Math.max(Number(delay) || 0, 1);
    timers.set(++lastId, { due: now + wait, every: repeats && wait, run: () => work(...given) });
    return lastId;
  };
  window.setTimeout = schedule(false);
  window.setInterval = schedule(true);
  window.requestAnimationFrame = (work) => setTimeout(() => work(now), FRAME);
  window.clearTimeout = window.clearInterval = window.cancelAnimationFrame = (id) => {
    timers.delete(id);
  };
  performance.now = () => now;
  window.Date = new Proxy(Date, {
    construct: (real, given) => (given.length ? new real(...given) : new real(START + now)),
    get: (real, name) => (name === "now" ? () => START + now : real[name]),
  });

  function wait(milliseconds) {
    const end = now + milliseconds;
    for (let count = 0; count < MOST_TIMERS; count++) {
      const [id, timer] = [...timers].sort((a, b) => a[1].due - b[1].due)[0] ?? [];
      if (!timer || timer.due > end) break;
      now = timer.due;
      if (timer.every) timer.due += timer.every;
      else timers.delete(id);
      try {
        timer.run();
      } catch (error) {
        console.error(error); // As a real timer does.
      }
    }
    now = end;
  }

  function begin(seed) {
    Math.seedrandom(seed);
    core.setDataMode("train");
    core.EPISODE_MAX_TIME = 1e9; // The limit on turns takes its place.
    core.startEpisodeReal();
  }

  function leaves(node) {
    if (node.children.length) return node.children.flatMap(leaves);
    const element = core.previousDOMInfo[node.ref];
    const list = element instanceof HTMLSelectElement;
    return [{
      ref: node.ref,
      tag: node.tag.toLowerCase(),
      text: node.text ?? "",
      value: list ? element.value : node.value ?? "",
      options: list ? [...element.options].map((option) => option.text) : [],
      label: node.id || (typeof node.classes === "string" ? node.classes : ""),
    }];
  }

  function read() {
    const said = core.getUtterance();
    return {
      task: said.utterance ?? said,
      elements: WOB_DONE_GLOBAL ? [] : leaves(core.getDOMInfo()),
      done: WOB_DONE_GLOBAL,
      reward: WOB_RAW_REWARD_GLOBAL,
    };
  }

  // Returns whether the keyboard has to do the typing. In a list, this picks the option.
  function prepare([ref, text]) {
    const element = core.previousDOMInfo[ref];
    if (!(element instanceof HTMLSelectElement)) {
      core.elementClick(ref);
      element.select?.();
      return true;
    }
    for (const option of element.options) if (option.text === text) option.selected = true;
    element.dispatchEvent(new Event("change", { bubbles: true }));
    return false;
  }

  window.jaxrl = { wait, begin, read, prepare };
})();
