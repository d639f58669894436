// The pane that describes the selected row.

const dateFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "medium" });

function drawDetails(row) {
  const [start, end] = [run.checkpoints[row.start], run.checkpoints[row.end]];
  return element(
    "div",
    "sheet",
    drawHeader(row, start),
    start?.label && element("p", "caption", start.label),
    start && !start.dropped && drawWayBack(start, end),
    (row.moves ?? []).map((move) => drawMove(move, row)),
    (row.effects ?? []).map(drawEffect),
    end ? drawStepDetails(start, end) : drawState(row, start),
    start?.uncaptured && part("uncaptured", "Not saved, and left alone by a rewind", bullets(start.uncaptured)),
  );
}

function drawHeader(row, start) {
  const arrivals = run.rows.filter((each) => each.moves?.some((move) => move.jumps && move.target === row.start));
  const parent = start?.parent ?? null;
  return element(
    "header",
    "",
    element("h2", "", start ? `Checkpoint ${start.id}` : `Before checkpoint ${row.end}`),
    row.head && element("span", "badge head", "head"),
    row.abandoned && element("span", "badge", row.end === null ? "abandoned" : "abandoned step"),
    row.kind && element("span", "badge", row.kind),
    element(
      "p",
      "",
      dateFormat.format(run.checkpoints[row.start ?? row.end].created * 1000),
      parent !== null && [" · after ", link(rowLeadingTo.get(start.id)?.address ?? parent, String(parent))],
      row.end !== null && [" · leads to ", link(rowsByNumber.get(row.end)[0].address, String(row.end))],
      arrivals.flatMap((each, index) => [index ? ", " : " · returned to from ", link(each.address, `${each.start}`)]),
    ),
  );
}

function drawStepDetails(start, end) {
  const title = start ? "The step that followed" : "The start of the conversation";
  return [
    part("messages", title, drawNewMessages(end.context), drawEarlierMessages(end.context, false)),
    start && part("files", "What it changed", drawFiles(end.files)),
    end.checks && part("checks", `Checks after it, at ${end.id}`, drawChecks(end.checks)),
  ];
}

function drawState(row, { context }) {
  const messages = context.pieces ? drawEarlierMessages(context, true) : drawNewMessages(context);
  return [
    row.head && run.sinceHead && part("since", "Since this checkpoint", drawNewMessages(run.sinceHead)),
    messages && part("messages", "The conversation so far", messages),
  ];
}

function part(id, title, ...children) {
  return element("section", { id }, element("h3", "", title), ...children);
}

function bullets(texts) {
  return texts.length && element("ul", "facts", texts.map((text) => element("li", "", text)));
}

function drawWayBack(start, end) {
  if (start.unreachable) return sentence("quiet", "It has no conversation for the agent to go back to.");
  return part("way-back", end ? "To undo this step" : "To return here", drawCommand(start.id));
}

function drawCommand(number) {
  const command = element("code", { id: "command" }, run.command.join(number));
  const copy = button("", "Copy", copyCommand);
  const attributes = { class: "command", role: "group", "aria-label": "Command that rewinds to here" };
  return element("div", attributes, command, copy);
}

async function copyCommand() {
  const command = document.getElementById("command");
  if (!command) return;
  try {
    await navigator.clipboard.writeText(command.textContent);
    announce("Copied the command.");
  } catch {
    getSelection().selectAllChildren(command);
    announce("The browser refused to copy. The command is selected.");
  }
}

function drawMove(move, row) {
  return element(
    "section",
    "card rewind",
    element("h3", "", link(rowUndoneBy(move, row).address, capitalized(move.words))),
    move.lesson && element("p", "lesson", move.lesson),
    bullets(move.facts),
  );
}

function drawEffect(effect) {
  return element(
    "section",
    effect.undone ? "card effect undone" : "card effect",
    element("h3", "", capitalized(effect.words)),
    element("p", "code", effect.summary),
    effect.failure && element("p", "", effect.failure),
  );
}

function drawChecks(checks) {
  const result = (verdict, sign, name) =>
    element("li", verdict, element("b", { role: "img", "aria-label": verdict }, sign), element("span", "code", name));
  return element(
    "section",
    checks.failed ? "card checks partial" : "card checks good",
    element("h3", "", `Passed ${checks.words}`, meter(checks)),
    element(
      "ul",
      "",
      checks.passed.map((name) => result("passed", "✓", name)),
      checks.failed && result("failed", "✕", checks.failed),
    ),
    checks.detail && element("p", "code", checks.detail),
  );
}
