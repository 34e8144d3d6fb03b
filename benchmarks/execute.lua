-- A wrk script that posts one saved message over and over:
--
--   wrk -t1 -c8 -d10s -s benchmarks/execute.lua URL -- BODY_FILE [HEADER_LENGTH]
--
-- HEADER_LENGTH is for a binary message. PRIMD_API_KEY is sent if it is set.

function init(args)
  local file = assert(io.open(assert(args[1], "give the body's file after --"), "rb"))
  wrk.method, wrk.body = "POST", file:read("*a")
  file:close()
  wrk.headers["Inference-Header-Content-Length"] = args[2]
  local key = os.getenv("PRIMD_API_KEY")
  wrk.headers["Authorization"] = key and "Bearer " .. key
end
