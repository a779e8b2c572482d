-- For wrk: asks for random users' lists. The arguments are a file of user IDs and a mean pause
-- in milliseconds, which each connection makes between an answer and its next request.
local requests, pause = {}, 0

function init(args)
  for user in io.lines(args[1]) do
    -- One worker may accept all the first connections. A few new ones even that out.
    local headers = { Connection = math.random(100) == 1 and "close" or nil }
    requests[#requests + 1] = wrk.format("GET", wrk.path .. "?k=10&user=" .. user, headers)
  end
  pause = tonumber(args[2])
end

function request()
  return requests[math.random(#requests)]
end

function delay()
  return math.floor(0.5 - pause * math.log(1 - math.random()))
end

function done(summary, latency)
  local errors = summary.errors
  print(summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
