// Keeps the page up to date, and never lets it look calm about what it doesn't know.
import { showApprovals, updateCards } from "./approvals.js";
import { byId, call, clock, element, notice, showRows, spelt } from "./common.js";

const POLL_MS = 2000;
const STALE_MS = 8000;
const TYPING_MS = 400;
const ARCHIVE_MS = 300_000;
const STATES = ["Locked", "Unguarded", "Audit", "Stale", "Bypassable", "Starting", "Terminating", "Guarded"];

// For each section: when it was last read, and why the last try failed.
const sections = { approvals: {}, pods: {}, decisions: {} };
const opened = Date.now();
let waiting = 0;

function showAge() {
  let trouble = false;
  for (const [name, { readAt, problem }] of Object.entries(sections)) {
    const why = problem ?? (Date.now() - (readAt ?? opened) > STALE_MS ? "The cluster is slow to answer." : "");
    const known = readAt ? `This is as of ${clock(readAt)}.` : "This is not known.";
    notice(`${name}-problem`, why && `${known} ${why}`);
    byId(`${name}-section`).classList.toggle("stale", Boolean(why) || !readAt);
    trouble ||= Boolean(why);
  }
  document.title = `${trouble ? "(?) " : ""}${waiting ? `(${waiting}) ` : ""}Outrider`;
  updateCards();
}

function update(name, { Ok, Err }, show) {
  Object.assign(sections[name], Ok ? { readAt: Date.now(), problem: null } : { problem: Err });
  if (Ok) show(Ok);
}

function showPods(pods) {
  pods.sort((a, b) => STATES.indexOf(a.state) - STATES.indexOf(b.state));
  showRows("pods", pods.map((pod) => [
    `${pod.namespace}/${pod.name}`,
    [pod.state === "Locked" ? "Lockdown" : pod.state, `${pod.state} fixed`],
    [...pod.policies, ...pod.overrides].join(", ") || (pod.state === "Unguarded" ? "" : "defaults"),
    pod.notes.join("; "),
  ]));
  notice("no-pods", pods.length ? "" : "No pod here is labelled outrider.dev/inject=true. Try -n or -A.");
}

function showUnread(unread) {
  const lines = unread.slice(0, 3).map(([pod, problem]) => `${pod}: ${problem}`);
  if (unread.length > lines.length) lines.push(`and ${unread.length - lines.length} more`);
  notice("unread", unread.length ? ["Decisions of these pods may be missing.", ...lines].join("\n") : "");
}

let searches = 0;

const asked = () => new URLSearchParams({ words: byId("search").value, allowed: !byId("hide-allowed").checked });

// One search of the archive runs at a time, and the last one is for what the form says now.
const archive = { isSearching: false, isWanted: false, timer: 0 };

async function searchArchive() {
  archive.isWanted = true;
  if (archive.isSearching) return;
  notice("archive", "Searching the archive…");
  for (archive.isSearching = true; archive.isWanted; ) {
    archive.isWanted = false;
    const query = asked();
    if (byId("reach").value) query.set("hours", byId("reach").value);
    archive.found = await call(`/api/archive?${query}`, null, ARCHIVE_MS).catch(({ message }) => ({ problems: [message] }));
  }
  archive.isSearching = false;
  const { problems, more } = archive.found;
  notice("archive", more ? `${more} more in the archive match; search to narrow them.` : "");
  notice("archive-problem", problems.length ? ["Archived decisions may be missing.", ...problems.slice(0, 3)].join("\n") : "");
  await search();
}

async function search() {
  const number = ++searches;
  const query = asked();
  const found = await call(`/api/decisions?${query}`).catch(({ message }) => {
    sections.decisions.problem = message;
  });
  if (!found || number !== searches) return;
  showRows("decisions", found.records.map((record) => [
    [clock(record.time), "fixed"],
    record.open && record.verdict === "Allow" ? ["Open", "fixed"] : [record.verdict, `${record.verdict} fixed`],
    record.pod,
    [record.kind === "Dns" ? "DNS" : record.method, (record.host ?? "") + (record.path ?? "")].filter(Boolean).join(" "),
    record.tool,
    record.rule,
    [record.id, "id fixed", "button"],
  ]));
  const more = found.more ? `${found.more} older ones match too; search to narrow them.` : "";
  notice("more", found.records.length ? more : "None of the decisions that were read matches.");
}

async function refresh() {
  const state = await call("/api/state").catch(({ message }) => ({ pods: { Err: message }, approvals: { Err: message } }));
  if (state.place) byId("place").textContent = spelt([state.place, state.selector].filter(Boolean).join(", "));
  update("approvals", state.approvals, (all) => (waiting = showApprovals(all)));
  update("pods", state.pods, showPods);
  // Without the list of pods, new ones are not followed.
  update("decisions", state.pods, () => showUnread(state.unread));
  showAge();
  await search();
}

byId("decisions").onclick = async ({ target }) => {
  if (!target.matches("button")) return;
  const text = await call(`/api/decisions/${encodeURIComponent(target.textContent)}`).catch(({ message }) => message);
  byId("explanation").replaceChildren(element("pre", text));
  byId("explanation").closest("dialog").showModal();
};
byId("search").oninput = byId("hide-allowed").onchange = byId("reach").onchange = () => {
  clearTimeout(archive.timer);
  archive.timer = setTimeout(searchArchive, TYPING_MS);
  search();
};
searchArchive();
setInterval(showAge, 1000);
(async function poll() {
  await refresh().finally(() => setTimeout(poll, POLL_MS));
})();
