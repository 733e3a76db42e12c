// Preloaded into the conformance suite: appends the status and each message of every request's reply to the file that
// $TAP names. The suite passes some cases on a wrong reply, so the tests compare these instead.
import { appendFileSync } from "node:fs";

const realFetch = globalThis.fetch;

globalThis.fetch = async (url, init) => {
  const reply = await realFetch(url, init);
  // The suite does not wait for what answers its notifications and responses, so those may or may not come.
  const sent = init?.method === "POST" ? JSON.parse(init.body) : {};
  if (!("method" in sent && "id" in sent)) return reply;
  const note = (got) => appendFileSync(process.env.TAP, `${JSON.stringify({ sent, got })}\n`);
  note(`${reply.status} ${reply.headers.get("content-type")}`);
  if (!reply.body) return reply;
  const decoder = new TextDecoder();
  let pending = "";
  const noting = new TransformStream({
    transform(chunk, output) {
      const lines = (pending + decoder.decode(chunk, { stream: true })).split("\n");
      pending = lines.pop();
      lines.filter(Boolean).forEach(note);
      output.enqueue(chunk);
    },
    flush: () => void (pending && note(pending)),
  });
  return new Response(reply.body.pipeThrough(noting), reply);
};
