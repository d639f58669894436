// A checkpoint's conversation. Its pieces are numbers of new messages, and [start, length] stretches of its base's.

const MESSAGES_AT_ONCE = 50;

function newMessages(context) {
  return context.pieces.filter(Number.isInteger);
}

function baseMessages(context) {
  const chain = [];
  for (let base = context.base; base !== null; base = chain.at(-1).base) chain.push(run.checkpoints[base].context);
  return chain.reduceRight((earlier, each) => spelledOut(each.pieces, earlier), []);
}

function spelledOut(pieces, earlier) {
  let numbers = [];
  for (const piece of pieces) {
    if (Number.isInteger(piece)) numbers.push(piece);
    else if (!numbers.length) numbers = earlier.slice(piece[0], piece[0] + piece[1]);
    else for (let at = piece[0]; at < piece[0] + piece[1]; at++) numbers.push(earlier[at]);
  }
  return numbers;
}

function drawNewMessages(context) {
  if (context.damage) return damage(context.damage);
  if (context.note) return sentence("quiet", context.note);
  const numbers = newMessages(context);
  return numbers.length ? drawMessages(numbers, false) : sentence("quiet", "Nothing was added to the context.");
}

// Those before the new ones, or with `isWhole` all of them.
function drawEarlierMessages(context, isWhole) {
  const pieces = (context.pieces ?? []).filter((piece) => isWhole || Array.isArray(piece));
  const count = pieces.reduce((sum, piece) => sum + (piece[1] ?? 1), 0);
  if (!count) return null;
  const folded = element("details", { id: "earlier" }, element("summary", "", counted(count, "earlier message")));
  const unfold = () => folded.append(drawMessages(spelledOut(pieces, baseMessages(context)), true));
  folded.addEventListener("toggle", unfold, { once: true });
  return folded;
}

// A long list grows on request, from its start or from its end.
function drawMessages(numbers, fromEnd) {
  const [list, waiting] = [element("div", "messages"), [...numbers]];
  const more = button("more", "", () => grow()[0].focus());
  const grow = () => {
    const batch = (fromEnd ? waiting.splice(-MESSAGES_AT_ONCE) : waiting.splice(0, MESSAGES_AT_ONCE)).map(drawMessage);
    more[fromEnd ? "after" : "before"](...batch);
    more.textContent = `Show more (${waiting.length.toLocaleString("en")} left)`;
    if (!waiting.length) more.remove();
    return batch;
  };
  list.append(more);
  grow();
  return list;
}

function drawMessage(number) {
  const [role, text, calls, failed] = run.messages[number];
  return element(
    "article",
    { class: failed ? "message failed" : "message", "data-role": role, tabindex: -1 },
    element("h4", "", role, failed && element("span", "badge bad", "failed")),
    element(
      "div",
      "body",
      text && element("div", "text", text),
      calls.map(([name, given]) => element("div", "call", element("b", "", name), element("span", "", given))),
      !text && !calls.length && element("div", "text quiet", "(empty)"),
    ),
  );
}
