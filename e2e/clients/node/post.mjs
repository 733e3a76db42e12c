// Posts each line of input to a URL, and prints each status and reply. Usage: post.mjs fetch|https URL
import { readFileSync } from "node:fs";
import { request } from "node:https";
import { text } from "node:stream/consumers";

const [api, url] = process.argv.slice(2);

for (const body of readFileSync(0, "utf8").split("\n")) {
  if (api === "fetch") {
    const reply = await fetch(url, { method: "POST", body });
    console.log(reply.status, (await reply.text()).trim());
  } else {
    const reply = await new Promise((resolve, reject) =>
      request(url, { method: "POST" }, resolve).on("error", reject).end(body),
    );
    console.log(reply.statusCode, (await text(reply)).trim());
  }
}
