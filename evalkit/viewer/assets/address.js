// Addresses. Each names its runs by id, so that it keeps its meaning when runs come and go.

/** @param {Record<string, string | number | undefined>} place */
function address(place) {
  const given = Object.entries(place).filter(([, value]) => value !== undefined);
  return `#${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`;
}

/** @returns {Place} */
const currentPlace = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/** @param {Record<string, string | number | undefined>} place */
function goTo(place) {
  location.hash = address(place);
}

/**
 * Write choices into the address without drawing the page again, such as those it was silent on.
 * @param {Place} place @param {Place} choices
 */
function pin(place, choices) {
  const isCurrent = address(place) === address(currentPlace());
  Object.assign(place, choices);
  if (isCurrent) history.replaceState(history.state, "", address(place));
}

/** The run that an address names. Those of the first release give its position. @param {string} id */
function namedRun(id) {
  const run = /^\d+$/.test(id) ? overview.runs[Number(id)] : findRun(id);
  if (!run) {
    throw new Error(`This address is of the run ${id}, which is not among the runs shown here.`);
  }
  return run;
}

/** The run of an address, or else the newest that has its row. @param {Place} place */
function runOf(place) {
  const { run: id, row } = place;
  const newest =
    overview.runs.findLast((it) => !row || hasRow(it, row)) ??
    overview.runs[overview.runs.length - 1];
  const run = id ? namedRun(id) : newest;
  pin(place, { run: run.id });
  return run;
}
