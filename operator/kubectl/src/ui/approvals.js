// The calls that wait, those that were answered, and the grants that stand.
import { byId, call, clock, element, notice, showRows } from "./common.js";

// A card that has moved takes no click for this long, since the click was aimed at what stood there before.
const SETTLE_MS = 1500;
// An ended card keeps its place for at least this long.
const ENDED_MS = 5000;
// A list that was fetched before an answer may still have its call.
const ended = new Set();

const cards = () => byId("approvals").querySelectorAll("article");
const subject = (spec) => [spec.tool, spec.server].filter(Boolean).join(" on ");

function card({ metadata, spec }) {
  const article = element("article");
  const actions = element("ul", "", "actions");
  actions.append(...(spec.actions ?? []).map((action) => element("li", action)));
  const reason = Object.assign(element("input"), { placeholder: "Reason (optional)", ariaLabel: "Reason", maxLength: 500 });
  const controls = element("div", "", "controls");
  article.append(
    element("h3", subject(spec)),
    element("p", `${metadata.namespace}/${spec.pod.name}, held by rule ${spec.rule} of ${spec.policy}`, "quiet"),
    ...(spec.heldBecause ? [element("p", `Held because ${spec.heldBecause}.`, "because")] : []),
    element("p", "", "countdown"),
    actions,
    element("pre", spec.arguments + (spec.truncated ? "\n(long values are cut: the call has more than is shown)" : "")),
    controls,
  );
  controls.append(reason);
  const answers = {
    Deny: { verdict: "Deny" },
    "Approve once": { verdict: "Approve" },
    "Approve for 15 minutes": { verdict: "Approve", forSeconds: 900 },
  };
  for (const [label, answer] of Object.entries(answers)) {
    controls.appendChild(element("button", label)).onclick = (event) => {
      if (event.detail <= 1) give(article, metadata, { ...answer, reason: reason.value.trim() || undefined });
    };
  }
  return Object.assign(article, { id: metadata.uid, approvalName: metadata.name, tabIndex: -1 });
}

async function give(article, { namespace, name }, answer) {
  article.focus({ preventScroll: true });
  updateButtons(Object.assign(article, { answering: true }));
  try {
    await call(`/api/approvals/${namespace}/${name}`, answer);
    const outcome = `${name}: ${answer.verdict === "Deny" ? "denied" : "approved"}.`;
    endCard(article, outcome);
    notice("answered", outcome);
  } catch (error) {
    notice("answered", `Answering ${name} failed: ${error.message}`);
  }
  updateButtons(Object.assign(article, { answering: false }));
}

function updateButtons(article) {
  for (const button of article.querySelectorAll("button")) {
    button.disabled = Boolean(article.answering || article.settling);
  }
}

function countdown({ waitsUntil, expiresAt }) {
  const seconds = Math.ceil((Math.min(Date.parse(waitsUntil), Date.parse(expiresAt)) - Date.now()) / 1000);
  const left = seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} minutes`;
  if (seconds > 0) return `The agent waits ${left} more.`;
  const waiting = waitsUntil ? "The agent has stopped waiting." : "It is not known whether the agent waits.";
  return `${waiting} An answer counts for a retry until ${clock(expiresAt)}.`;
}

// Call this after anything that may have moved a card, and each second.
export function updateCards() {
  for (const article of cards()) {
    const text = countdown(article);
    article.querySelector(".countdown").textContent = text;
    article.classList.toggle("abandoned", Date.parse(article.waitsUntil) <= Date.now());
    const top = article.querySelector(".controls").offsetTop;
    const moved = (article.lastTop ?? top) !== top;
    article.lastTop = top;
    if (!moved) continue;
    clearTimeout(article.settling);
    article.settling = setTimeout(() => updateButtons(Object.assign(article, { settling: null })), SETTLE_MS);
    updateButtons(article);
  }
}

// Leaves a box of the same size, so that the next card doesn't slide under the pointer.
function endCard(article, outcome) {
  const box = Object.assign(element("div", outcome, "ended"), { endedAt: performance.now(), tabIndex: -1 });
  const focused = article.contains(document.activeElement);
  box.style.height = `${article.getBoundingClientRect().height}px`;
  ended.add(article.id);
  article.replaceWith(box);
  if (focused) box.focus({ preventScroll: true });
}

// Cards stay in place between refreshes and new ones go last, so that a click lands on what was read.
function showWaiting(objects) {
  const list = byId("approvals");
  const waiting = new Map(objects.map((object) => [object.metadata.uid, object]).filter(([uid]) => !ended.has(uid)));
  for (const article of cards()) {
    if (!waiting.has(article.id) && !article.answering) endCard(article, `${article.approvalName} no longer waits.`);
  }
  for (const box of list.matches(":hover") ? [] : list.querySelectorAll(".ended")) {
    if (performance.now() - box.endedAt > ENDED_MS) box.remove();
  }
  for (const [uid, object] of waiting) {
    const article = byId(uid) ?? list.appendChild(card(object));
    Object.assign(article, { waitsUntil: object.status?.waitsUntil, expiresAt: object.spec.expiresAt });
  }
  byId("no-approvals").hidden = waiting.size > 0;
  return waiting.size;
}

function covered({ answer, actions, arguments: shown }) {
  if (answer?.anyArguments) return "any arguments";
  const text = actions?.join("; ") ?? shown;
  return text.length > 200 ? `${text.slice(0, 200)}…` : text;
}

// Gives the number that wait.
export function showApprovals(all) {
  const inPhase = (...phases) => all.filter(({ phase }) => phases.includes(phase));
  const row = (time, outcome, { metadata, spec }) => [
    [clock(time), "fixed"],
    outcome,
    `${metadata.namespace}/${spec.pod.name}`,
    subject(spec),
    [covered(spec), "actions"],
    spec.answer?.by,
    spec.answer?.reason,
  ];
  showRows("grants", inPhase("Approved").map(({ object, endsAt }) =>
    row(endsAt, object.spec.answer.forSeconds ? "Any number" : "One", object)));
  const past = inPhase("Used", "Denied", "Expired").map((it) => ({ ...it, at: it.object.spec.answer?.at ?? it.endsAt }));
  showRows("past", past.sort((a, b) => Date.parse(b.at) - Date.parse(a.at)).map(({ object, at }) => {
    const outcomes = { Approve: ["Approved", "Allow fixed"], Deny: ["Denied", "Block fixed"] };
    return row(at, outcomes[object.spec.answer?.verdict] ?? ["Unanswered", "Warn fixed"], object);
  }));
  return showWaiting(inPhase("Pending").map(({ object }) => object));
}
