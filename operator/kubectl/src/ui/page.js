// Agents write much of what is shown here, so it only ever becomes text nodes, with hidden characters spelt out.
"use strict";

const byId = (id) => document.getElementById(id);
const shown = new Map();

function element(tag, text = "", className = "") {
  const spelt = String(text).replace(/[^\P{C}\n]/gu, (hidden) => `\\u{${hidden.codePointAt(0).toString(16)}}`);
  return Object.assign(document.createElement(tag), { textContent: spelt, className });
}

function notice(id, text) {
  Object.assign(byId(id), { textContent: text, hidden: !text });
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
    element("pre", spec.arguments + (spec.truncated ? "\n(cut short: the call has more than is shown)" : "")),
  );
  const answers = {
    "Approve once": { verdict: "Approve" },
    "Approve for 15 minutes": { verdict: "Approve", forSeconds: 900 },
    Deny: { verdict: "Deny" },
  };
  for (const [label, answer] of Object.entries(answers)) {
    const button = article.appendChild(element("button", label));
    button.onclick = async () => {
      try {
        await call(`/api/approvals/${metadata.namespace}/${metadata.name}`, answer);
        notice("answered", `${metadata.name}: ${answer.verdict === "Deny" ? "denied" : "approved"}.`);
      } catch (error) {
        notice("answered", `${metadata.name} was not answered: ${error.message}`);
      }
      await refresh();
    };
  }
  return Object.assign(article, { id: metadata.uid });
}

// Cards stay in place between refreshes and new ones go last, so that a click lands on what was read.
function showApprovals(approvals) {
  const waiting = new Set(approvals.map((approval) => approval.metadata.uid));
  [...byId("approvals").children].filter((old) => !waiting.has(old.id)).forEach((old) => old.remove());
  byId("approvals").append(...approvals.filter((approval) => !byId(approval.metadata.uid)).map(card));
  byId("no-approvals").hidden = approvals.length > 0;
  document.title = approvals.length ? `(${approvals.length}) Outrider` : "Outrider";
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

async function refresh() {
  try {
    const state = await call("/api/state");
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
