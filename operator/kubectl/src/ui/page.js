// Agents write much of what is shown here, so it only ever becomes text nodes, with hidden characters spelt out.
"use strict";

const byId = (id) => document.getElementById(id);
const shown = new Map();
const HIDDEN = /(?![ \n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;
// A card that has moved takes no click for this long, since the click was aimed at what stood there before.
const SETTLE_MS = 1500;
// An ended card keeps its place for at least this long.
const ENDED_MS = 5000;
// A list that was fetched before an answer may still have its call.
const ended = new Set();

function element(tag, text = "", className = "") {
  const spelt = String(text).replace(HIDDEN, (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`);
  return Object.assign(document.createElement(tag), { textContent: spelt, className });
}

function notice(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
  disableMovedCards();
}

async function call(path, body) {
  const headers = { authorization: `Bearer ${location.hash.slice(1)}`, "content-type": "application/json" };
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body: body && JSON.stringify(body) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

function card({ metadata, spec }) {
  const article = element("article");
  article.append(
    element("h3", [spec.tool, spec.server].filter(Boolean).join(" on ")),
    element("p", `${metadata.namespace}/${spec.pod.name}, held by rule ${spec.rule} of ${spec.policy}`, "quiet"),
    element("pre", spec.arguments + (spec.truncated ? "\n(long values are cut: the call has more than is shown)" : "")),
  );
  if (spec.actions?.length) {
    const list = element("ul", "", "actions");
    list.append(...spec.actions.map((action) => element("li", action)));
    article.insertBefore(list, article.lastChild);
  }
  const answers = {
    "Approve once": { verdict: "Approve" },
    "Approve for 15 minutes": { verdict: "Approve", forSeconds: 900 },
    Deny: { verdict: "Deny" },
  };
  for (const [label, answer] of Object.entries(answers)) {
    const button = article.appendChild(element("button", label));
    button.onclick = async (event) => {
      if (event.detail > 1) return;
      article.answering = true;
      updateButtons(article);
      try {
        await call(`/api/approvals/${metadata.namespace}/${metadata.name}`, answer);
        const outcome = `${metadata.name}: ${answer.verdict === "Deny" ? "denied" : "approved"}.`;
        endCard(article, outcome);
        notice("answered", outcome);
      } catch (error) {
        notice("answered", `${metadata.name} was not answered: ${error.message}`);
      }
      article.answering = false;
      updateButtons(article);
      await refresh();
    };
  }
  return Object.assign(article, { id: metadata.uid, approvalName: metadata.name });
}

function updateButtons(article) {
  for (const button of article.querySelectorAll("button")) {
    button.disabled = Boolean(article.answering || article.settling);
  }
}

function disableMovedCards() {
  for (const article of byId("approvals").querySelectorAll("article")) {
    const moved = (article.lastTop ?? article.offsetTop) !== article.offsetTop;
    article.lastTop = article.offsetTop;
    if (!moved) continue;
    clearTimeout(article.settling);
    article.settling = setTimeout(() => updateButtons(Object.assign(article, { settling: null })), SETTLE_MS);
    updateButtons(article);
  }
}

// Leaves a box of the same size, so that the next card doesn't slide under the pointer.
function endCard(article, outcome) {
  const box = Object.assign(element("div", outcome, "ended"), { endedAt: performance.now() });
  box.style.height = `${article.getBoundingClientRect().height}px`;
  ended.add(article.id);
  article.replaceWith(box);
}

// Cards stay in place between refreshes and new ones go last, so that a click lands on what was read.
function showApprovals(all) {
  const list = byId("approvals");
  const approvals = all.filter((approval) => !ended.has(approval.metadata.uid));
  const waiting = new Set(approvals.map((approval) => approval.metadata.uid));
  for (const article of list.querySelectorAll("article")) {
    if (!waiting.has(article.id) && !article.answering) endCard(article, `${article.approvalName} no longer waits.`);
  }
  for (const box of list.matches(":hover") ? [] : list.querySelectorAll(".ended")) {
    if (performance.now() - box.endedAt > ENDED_MS) box.remove();
  }
  list.append(...approvals.filter((approval) => !byId(approval.metadata.uid)).map(card));
  byId("no-approvals").hidden = approvals.length > 0;
  document.title = approvals.length ? `(${approvals.length}) Outrider` : "Outrider";
  disableMovedCards();
}

// Each cell is its text, or its text and class. An unchanged table is left alone, to keep the user's selection.
function showRows(id, rows) {
  if (shown.get(id) === JSON.stringify(rows)) return;
  shown.set(id, JSON.stringify(rows));
  byId(id).replaceChildren(...rows.map((cells) => {
    const row = element("tr");
    row.append(...cells.map((cell) => element("td", ...[cell ?? ""].flat())));
    return row;
  }));
}

let refreshes = 0;

async function refresh() {
  const number = ++refreshes;
  try {
    const state = await call("/api/state");
    // An overtaken reply could lack a call that is already shown.
    if (number !== refreshes) return;
    byId("place").textContent = state.place;
    showApprovals(state.approvals);
    showRows("pods", state.pods.map((pod) => [
      `${pod.namespace}/${pod.name}`,
      [pod.state, `${pod.state} fixed`],
      [...pod.policies, ...pod.overrides].join(", ") || (pod.state === "Unguarded" ? "" : "defaults"),
      pod.notes.join("; "),
    ]));
    const decisions = state.decisions.filter((record) => !byId("hide-allowed").checked || record.verdict !== "Allow");
    showRows("decisions", decisions.map((record) => [
      [new Date(record.time).toLocaleTimeString(), "fixed"],
      [record.verdict, `${record.verdict} fixed`],
      record.pod,
      [record.kind === "Dns" ? "DNS" : record.method, (record.host ?? "") + (record.path ?? "")].filter(Boolean).join(" "),
      record.tool,
      record.rule,
      [record.id, "id fixed"],
    ]));
    notice("unfollowed", state.unfollowed ? `${state.unfollowed} pods are not followed; choose one namespace with -n.` : "");
    notice("error", "");
  } catch (error) {
    notice("error", error instanceof TypeError ? "`kubectl outrider ui` is no longer running." : error.message);
  }
}

byId("hide-allowed").onchange = refresh;
(async function poll() {
  await refresh();
  setTimeout(poll, 2000);
})();
