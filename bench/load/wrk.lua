-- Posts bodies that never repeat, checks every reply, and prints the figures as JSON.
-- Arguments: the upstream's URL for this size, a file with one text a line, the replies' length, and "proxy" or "direct".
local texts, heads, sent = {}, {}, 0
local reply_length, stamp
local threads = {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

local function body(text, number)
  return string.format('{"text":"Note %s. %s"}', (string.format("%08x", number):gsub("%d", stamp)), text)
end

function init(args)
  local host, path = args[1]:match("^http://([^/]+)(.*)")
  reply_length = tonumber(args[3])
  -- Letters for digits, so that the counter looks like no one's phone number.
  stamp = function(digit) return string.char(55 + digit:byte()) end
  sent = os.time() % 2000 * 1000000
  for text in io.lines(args[2]) do
    table.insert(texts, text)
    table.insert(heads, string.format(
      "POST %s/%d HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n",
      args[4] == "proxy" and args[1] or path, #texts, host, #body(text, 0)))
  end
end

function request()
  sent = sent + 1
  local variant = sent % #texts + 1
  return heads[variant] .. body(texts[variant], sent)
end

function response(status, _, reply)
  if status ~= 200 or #reply ~= reply_length then wrong = wrong + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests":%d,"errors":%d,"seconds":%f,"mean":%f,"p50":%d,"p95":%d,"p99":%d}',
    summary.requests, errors.connect + errors.read + errors.write + errors.timeout + threads[1]:get("wrong"),
    summary.duration / 1e6, summary.requests > 0 and latency.mean or 0,
    latency:percentile(50), latency:percentile(95), latency:percentile(99)))
end
